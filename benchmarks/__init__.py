"""Each module here is one benchmark: `run(options)` yields rows, having checked the work that it timed."""
