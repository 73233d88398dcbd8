"""The protocols that models speak. Each is an `Api` that writes a request, and a reader of its replies."""
