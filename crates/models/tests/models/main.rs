//! The client and the plugin, against servers on loopback.

mod accounts;
mod adjustments;
mod agents;
mod allocations;
mod backends;
mod binding;
mod cases;
mod catalog;
mod clouds;
mod conversation;
mod files;
mod histories;
mod hosted;
mod http;
#[cfg(feature = "keychain")]
mod keychain;
mod keys;
mod kits;
mod media;
mod oauth;
mod ollama;
mod options;
mod outages;
mod parameters;
mod plugin;
mod provider_rules;
mod proxy;
mod quirks;
mod recovery;
mod reloading;
mod routing;
mod rules;
mod server;
mod streaming;
mod table;
mod tinyproxy;
mod tls;

use proptest::test_runner::{Config, RngSeed, TestRunner};

/// A runner that tries the same `cases` inputs every time.
fn seeded(cases: u32) -> TestRunner {
    TestRunner::new(Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })
}
