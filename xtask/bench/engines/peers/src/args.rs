//! The command line. A flag that is missing or malformed ends the program.

use std::str::FromStr;
use std::sync::LazyLock;

#[derive(Clone, Copy, PartialEq)]
pub enum Task {
    /// Runs many turns with the tool `lookup`.
    Cost,
    /// Submits the request for a refund, and waits for its answer.
    Start,
    /// Waits for the answer to the request that an earlier process submitted.
    Resume,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Setting {
    Default,
    /// The engine is told never to repeat the refund.
    Safest,
    /// The engine's cheapest kind of step.
    Cheapest,
}

pub struct Args {
    pub task: Task,
    pub setting: Setting,
    /// The base URL of the model, and in a crash trial that of the bank too.
    pub url: String,
    pub model: String,
    /// Keeps this run's workflows apart from others on the same server.
    pub id: String,
}

pub static ARGS: LazyLock<Args> = LazyLock::new(|| Args {
    task: choice("--task", &[("cost", Task::Cost), ("start", Task::Start), ("resume", Task::Resume)]),
    setting: choice(
        "--setting",
        &[("default", Setting::Default), ("safest", Setting::Safest), ("cheapest", Setting::Cheapest)],
    ),
    url: flag("--url"),
    model: flag("--model"),
    id: flag("--id"),
});

pub fn flag<T: FromStr>(name: &str) -> T {
    let text = std::env::args().skip_while(|arg| arg != name).nth(1);
    text.and_then(|text| text.parse().ok()).unwrap_or_else(|| panic!("{name} is missing or malformed"))
}

fn choice<T: Copy>(name: &str, choices: &[(&str, T)]) -> T {
    let given: String = flag(name);
    choices.iter().find(|(word, _)| *word == given).unwrap_or_else(|| panic!("{name} cannot be {given}")).1
}
