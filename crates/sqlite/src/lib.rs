//! A SQLite store for Keelwork sessions.
