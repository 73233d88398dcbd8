"""Many instances at once: `filters` say which, `search` finds and counts them, and `batches` act on them."""
