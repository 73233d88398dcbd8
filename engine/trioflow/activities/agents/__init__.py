"""One turn of an agent's model: the request with its tools and files, and the reading of the answer."""
