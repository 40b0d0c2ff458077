//! Checks of the manual's pages that need no compiler.

mod configuration;
mod invariants;
mod links;
mod page;
mod snippets;
