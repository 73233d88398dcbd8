"""Doing the jobs that the core asks for: skills, HTTP requests, model turns and calls of MCP tools.

The `executor` picks the code for a job's kind. That code gets a `Work`, which holds the job's own data and
takes its events. It returns a result or raises, and `failures` says what an exception means for a retry.
"""
