//! The client and the plugin, against servers on loopback.

mod accounts;
mod adjustments;
mod allocations;
mod backends;
mod binding;
mod cases;
mod catalog;
mod conversation;
mod files;
mod histories;
mod http;
mod keys;
mod kits;
mod oauth;
mod ollama;
mod outages;
mod parameters;
mod plugin;
mod proxy;
mod quirks;
mod recovery;
mod routing;
mod rules;
mod server;
mod table;
mod tinyproxy;
mod tls;

use proptest::test_runner::{Config, RngSeed, TestRunner};

/// A runner that tries the same `cases` inputs every time.
fn seeded(cases: u32) -> TestRunner {
    TestRunner::new(Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })
}
