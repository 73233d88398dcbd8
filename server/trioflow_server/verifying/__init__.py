"""Verifying a draft beside a running engine.

A search takes seconds of processor time, so `verifier` starts a process for each, which runs `search`. That
process is told what the skills look like and imports none of them, so it has nothing real to call.
"""
