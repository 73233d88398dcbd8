"""What the SQLite and PostgreSQL stores share: the tables' queries, batched writes and blocking calls."""
