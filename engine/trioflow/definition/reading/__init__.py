"""Parsing YAML and JSON into structs, with each value's position kept for error messages."""
