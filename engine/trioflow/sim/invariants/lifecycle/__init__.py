"""Invariants of an instance's life: it keeps moving, obeys a pause, and ends cleanly."""
