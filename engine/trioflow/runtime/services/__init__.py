"""What all the actors of an engine share: the committer, streams, timers and files.

A service knows no actor. One that must wake a family is given a function that does so.
"""
