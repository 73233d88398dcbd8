"""A package, so that its tests can share one browser that is closed after the last of them."""
