"""The client for MCP servers, whose tools agents call: sessions, and the transports under them."""
