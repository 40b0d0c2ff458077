//! Validates a Keelwork plugin graph, and starts and stops it.
