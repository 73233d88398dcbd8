"""The engine's rules, with no I/O: `decide` turns a command into facts, and facts alone change state."""
