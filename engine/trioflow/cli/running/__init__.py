"""The parts of `trioflow run`."""
