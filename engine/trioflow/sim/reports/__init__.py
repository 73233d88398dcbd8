"""What a chaos or capacity run found, as JSON, as tables for a terminal, and as one HTML page."""
