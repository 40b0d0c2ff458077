//! Parsing the command line. Each subcommand declares its own flags, under `commands`.

use std::ffi::OsString;

use clap::{CommandFactory, Parser};

use crate::commands::Cli;

/// A command line that is not to be run, with what can still be told of it.
pub(crate) struct Rejection {
    pub(crate) error: clap::Error,
    /// It is a mistake, and `--json` was asked for.
    pub(crate) json: bool,
    /// It names a command that ends with a `result` line.
    pub(crate) is_turn: bool,
}

pub(crate) fn parse(mut words: Vec<OsString>) -> Result<Cli, Rejection> {
    // With the subcommand first, its own flags may stand on either side of it.
    if let Some(index) = subcommand_index(&words) {
        words[1..=index].rotate_right(1);
    }
    Cli::try_parse_from(&words).map_err(|error| Rejection {
        json: error.use_stderr() && words.iter().take_while(|word| *word != "--").any(|word| word == "--json"),
        is_turn: matches!(
            words.get(1).and_then(|word| word.to_str()),
            Some("run" | "resume" | "approve" | "deny" | "answer")
        ),
        error,
    })
}

fn subcommand_index(words: &[OsString]) -> Option<usize> {
    let cli = Cli::command();
    let flags = || cli.get_subcommands().chain([&cli]).flat_map(clap::Command::get_arguments);
    let mut index = 1;
    loop {
        let word = words.get(index)?.to_string_lossy();
        let Some(name) = word.strip_prefix("--") else { return cli.find_subcommand(&*word).map(|_| index) };
        let takes_value = flags().any(|flag| flag.get_long() == Some(name) && flag.get_action().takes_values());
        index += 1 + usize::from(takes_value);
    }
}

/// The binary cannot be asked to parse a line without running it, so this is a unit test.
#[cfg(test)]
mod tests {
    use super::*;

    /// The words of each `keelwork` command among the examples of `command`.
    fn examples(command: &clap::Command) -> Vec<Vec<String>> {
        let help = command.get_after_help().map(ToString::to_string).unwrap_or_default();
        let words = |line: &str| {
            let from_name = shlex::split(line).unwrap().into_iter().skip_while(|word| word != "keelwork");
            from_name.take_while(|word| !["|", "<", ">"].contains(&word.as_str())).collect()
        };
        help.lines().filter(|line| line.starts_with("  ")).map(words).collect()
    }

    #[test]
    fn every_command_has_an_example_and_every_example_parses() {
        let cli = Cli::command();
        let mut commands = vec![(vec![cli.get_name()], &cli)];
        while let Some((path, command)) = commands.pop() {
            let examples = examples(command);
            let is_own = |words: &Vec<String>| words.iter().take(path.len()).eq(&path);
            assert!(examples.iter().any(is_own), "`{}` has no example", path.join(" "));
            for words in examples {
                if let Err(rejection) = parse(words.iter().map(Into::into).collect()) {
                    panic!("{words:?}: {}", rejection.error);
                }
            }
            commands.extend(command.get_subcommands().map(|sub| ([&path[..], &[sub.get_name()]].concat(), sub)));
        }
    }
}
