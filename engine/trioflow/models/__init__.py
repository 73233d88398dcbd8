"""Talking to language models: the seam, the settings, and one module for each protocol."""
