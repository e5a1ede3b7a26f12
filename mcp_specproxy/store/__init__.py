"""The database, SQLite or PostgreSQL, and its tables."""
