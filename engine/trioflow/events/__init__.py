"""The event contract and its encoding."""
