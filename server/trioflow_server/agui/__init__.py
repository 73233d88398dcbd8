"""AG-UI 1.0, as a projection of the native stream. The server keeps nothing for it."""
