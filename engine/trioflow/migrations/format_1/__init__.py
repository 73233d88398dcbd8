"""All that trioflow knows of stored format 1."""
