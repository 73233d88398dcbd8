"""What an engine needs of its process and of trio: the clock, wake-ups, the collector and shutting down."""
