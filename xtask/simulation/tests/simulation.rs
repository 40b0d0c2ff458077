//! The fixed seeds, and that a seed repeats its run.

#![cfg(all(target_os = "linux", target_env = "gnu"))]

use std::process::Command;

/// Each must have been counted at least once in the fixed seeds, or they prove less than they seem to.
const EXPECTED: [(&str, &str); 5] = [
    (
        "fault",
        "kill, crash loop, pause, pause with a stopped clock, shutdown, deploy, partition, store outage, full store, \
         failed store call, slow store call, lost acknowledgement, late commit, clock jump, provider outage, \
         reply cut off, request refused by the provider, request to the bank lost, answer from the bank lost, slow bank",
    ),
    (
        "action",
        "send, send again, send twice at once, send and leave, call a tool, deliver, steer, withdraw, cancel, \
         cancel a call, resume, approve, deny, edit, answer, signal, settle, reconcile, fork, redo, remove",
    ),
    ("event", "tool.delegated, turn.handed_off, tool.finished, tool.remembered, tool.asked"),
    ("wait", "agent, question, signal, timer, settlement, expired"),
    (
        "turn",
        "completed, cancelled, suspended, suspended by model.overloaded, failed by session.parked, \
         interrupted by turn.abandoned, interrupted by turn.shut_down, interrupted by tool.missing",
    ),
];

fn simulate(args: &[&str]) -> String {
    let output = Command::new(env!("CARGO_BIN_EXE_keelwork-simulation")).args(args).output().unwrap();
    let printed = String::from_utf8(output.stdout).unwrap();
    assert!(output.status.success(), "{printed}{}", String::from_utf8_lossy(&output.stderr));
    printed
}

#[test]
fn fixed_seeds_keep_every_promise_and_meet_every_kind_of_fault_and_request() {
    let printed = simulate(&["--turns", "4000"]);
    let kinds =
        EXPECTED.iter().flat_map(|(group, names)| names.split(", ").map(move |name| format!("{group}: {name}")));
    let missing: Vec<_> = kinds.filter(|kind| !printed.contains(&format!(" {kind}\n"))).collect();
    assert!(missing.is_empty(), "these never happened: {missing:?}\n{printed}");
}

#[test]
fn seed_repeats_its_journals_and_another_seed_does_not() {
    let digest = |seed| {
        let report: serde_json::Value = serde_json::from_str(&simulate(&["--seed", seed, "--json"])).unwrap();
        report["digest"].as_u64().unwrap()
    };
    let first = digest("1");
    assert_eq!(digest("1"), first);
    assert_ne!(digest("2"), first);
}
