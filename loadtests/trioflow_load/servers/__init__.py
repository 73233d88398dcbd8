"""What the load goes to: a server at `--host`, or one that is started here with a model and faults."""
