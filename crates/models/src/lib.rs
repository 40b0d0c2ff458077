//! Model providers for Keelwork: protocols, routing, retries, credentials and prices.
