//! The example `refund`, run as a process and killed.

use std::{fs, path::Path};

use super::child::{Child, become_child};

// Its source is compiled in, because Cargo builds an example's own binary for only some ways of running tests.
#[path = "../../../examples/refund.rs"]
mod example;

const ASKS: &str = r#"May I call refund with {"#;
const UNPAID: &str = "have not paid yet";
const PAID: &str = "I have paid";

fn setting() -> tempfile::TempDir {
    become_child(|_| example::main().unwrap());
    tempfile::tempdir().unwrap()
}

fn payments(folder: &Path) -> usize {
    fs::read_to_string(folder.join("target/refund-demo/ledger.txt")).map_or(0, |ledger| ledger.lines().count())
}

#[test]
fn killed_at_its_approval_and_twice_in_mid_refund_it_pays_once() {
    let folder = setting();
    let start = || Child::start(folder.path(), "refund");

    start().until(ASKS).kill();
    start().until(ASKS).answer("y").until(UNPAID).kill();
    assert_eq!(payments(folder.path()), 0);

    // The first approval is used up, so the second attempt asks again.
    start().until("shows no payment").until(ASKS).answer("y").until(UNPAID).answer("").until(PAID).kill();
    assert_eq!(payments(folder.path()), 1);

    let recovery = start().until("shows the payment").until("Order 42 is refunded").until("ledger.txt: 1").finish();
    let replay = start().until("Order 42 is refunded").finish();
    assert!(!recovery.iter().chain(&replay).any(|line| line.contains(ASKS) || line.contains("bank:")));
    assert_eq!(payments(folder.path()), 1);
}

#[test]
fn left_alone_it_pays_once() {
    let folder = setting();
    Child::start(folder.path(), "refund").answer("y\n\n").until("Order 42 is refunded").finish();
    assert_eq!(payments(folder.path()), 1);
}

#[test]
fn unanswered_and_then_denied_it_pays_nothing() {
    let folder = setting();
    Child::start(folder.path(), "refund").until(ASKS).finish();
    Child::start(folder.path(), "refund").until(ASKS).answer("n").until("denied").until("ledger.txt: 0").finish();
    assert_eq!(payments(folder.path()), 0);
}
