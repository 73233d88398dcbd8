"""HTTP tasks: building a request for an allowed host, sending it, and making an output of the reply."""
