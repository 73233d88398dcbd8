"""Invariants of routing: joins, guards, parallel writes and going back follow the manual."""
