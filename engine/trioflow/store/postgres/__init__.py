"""The store that many nodes share, and the tables through which they work together."""
