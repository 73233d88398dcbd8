"""Indexes that a `Decision` builds in memory to save time. They follow from the state, and are not stored."""
