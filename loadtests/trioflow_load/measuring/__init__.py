"""Gathering measurements during a test, in a size that does not grow with the number of events."""
