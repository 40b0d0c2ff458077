//! The command line as it was typed.

use std::{ffi::OsString, path::PathBuf};

use clap::{ArgGroup, Args, CommandFactory, Parser, Subcommand, ValueEnum, ValueHint, value_parser};
use keelwork::{Key, SessionId, Usd};

use crate::help;

/// An agent that loses nothing and repeats no effect when it is killed.
#[derive(Debug, Parser)]
#[command(name = "keelwork", bin_name = "keelwork", version, after_help = help::TOP)]
pub(crate) struct Cli {
    #[command(subcommand)]
    pub(crate) command: Command,
    #[command(flatten)]
    pub(crate) common: Common,
}

#[derive(Clone, Debug, Args)]
#[command(next_help_heading = "Common options", next_display_order = 100)]
pub(crate) struct Common {
    /// Where sessions, keys and settings are kept [default: $KEELWORK_HOME, else ~/.keelwork]
    #[arg(long, global = true, value_name = "DIR", value_hint = ValueHint::DirPath)]
    pub(crate) home: Option<PathBuf>,
    /// The configuration [default: keelwork.toml in the home, overlaid by a trusted workspace's]
    #[arg(long, global = true, value_name = "FILE")]
    pub(crate) config: Option<PathBuf>,
    /// The folder that tools work in [default: the current one, or the one that a continued turn began in]
    #[arg(long, global = true, value_name = "DIR", value_hint = ValueHint::DirPath)]
    pub(crate) workspace: Option<PathBuf>,
    /// Run without the workspace's keelwork.toml and its guards, even if it is or was trusted
    #[arg(long, global = true)]
    pub(crate) ignore_workspace_config: bool,
    /// Print one JSON object a line, and never prompt
    #[arg(long, global = true)]
    pub(crate) json: bool,
}

#[derive(Debug, Subcommand)]
pub(crate) enum Command {
    /// Run one turn: the reply goes to stdout, progress to stderr
    #[command(after_help = help::RUN)]
    Run(Run),
    /// Hold a conversation
    #[command(after_help = help::CHAT)]
    Chat(Chat),
    /// Continue an interrupted, cancelled, failed or suspended turn
    #[command(after_help = help::RESUME)]
    Resume(Resume),
    /// Let a waiting tool call run, then continue the turn
    #[command(after_help = help::APPROVE)]
    Approve(Decide),
    /// Refuse a waiting tool call, then continue the turn
    #[command(after_help = help::DENY)]
    Deny(Decide),
    /// Say what became of a tool call whose outcome is unknown
    #[command(after_help = help::SETTLE)]
    Settle(Settle),
    /// List, show, fork or remove sessions
    #[command(subcommand, after_help = help::SESSIONS)]
    Sessions(Sessions),
    /// List, add or cancel background tasks and schedules
    Tasks(crate::commands::TasksArgs),
    /// Serve the HTTP API and the console, and run tasks and schedules
    #[command(after_help = help::SERVE)]
    Serve(crate::commands::Serve),
    /// Measure agents on a suite of tasks
    #[command(subcommand, after_help = crate::commands::eval::EXAMPLES)]
    Eval(crate::commands::eval::Eval),
    /// Restore the files that a turn changed
    #[command(after_help = help::UNDO)]
    Undo {
        /// The session
        session: SessionId,
        /// The turn to take back [default: the last]
        #[arg(long, value_name = "N")]
        turn: Option<u64>,
    },
    /// Validate the configuration's plugin graph without starting it
    #[command(after_help = help::CHECK)]
    Check {
        /// Print the graph as a Mermaid flowchart
        #[arg(long)]
        graph: bool,
    },
    /// Print the JSON Schema of keelwork.toml
    #[command(after_help = help::SCHEMA)]
    Schema,
    /// List the skills found, and each problem with its file and line
    #[command(after_help = help::SKILLS)]
    Skills,
    /// Accept the workspace's keelwork.toml, AGENTS.md and skills as they are now, and list them
    #[command(after_help = help::TRUST)]
    Trust {
        /// Forget what was accepted instead
        #[arg(long)]
        revoke: bool,
    },
    /// Start the configured MCP servers, and list their tools with the hashes to pin them by
    #[command(after_help = help::MCP)]
    Mcp,
    /// List the models that providers offer, or try one
    #[command(after_help = help::MODELS, disable_help_subcommand = true)]
    Models {
        #[command(subcommand)]
        command: Option<crate::commands::ModelsCommand>,
        /// Ask only this provider [default: each that is configured, has a key or runs locally]
        provider: Option<String>,
        /// Keep the context windows and modalities in the home's catalog
        #[arg(long)]
        save: bool,
    },
    /// Store a provider's key, from a prompt or stdin
    #[command(after_help = help::LOGIN)]
    Login {
        /// A built-in provider, such as anthropic, or a configured endpoint
        provider: String,
    },
    /// Forget a provider's stored key
    #[command(after_help = help::LOGOUT)]
    Logout {
        /// The provider
        provider: String,
    },
    /// Print a script that makes a shell complete commands and flags
    #[command(after_help = help::COMPLETIONS)]
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
}

#[derive(Debug, Args)]
pub(crate) struct Run {
    /// The message. Text that is piped in follows it. With `-` or none, that text is the whole message
    pub(crate) prompt: Option<String>,
    /// Wait for stdin however long it is silent [default: 3 seconds, beside a prompt]
    #[arg(long)]
    pub(crate) stdin: bool,
    /// Continue this session, or create it [default: a new one]
    #[arg(long, value_name = "ID")]
    pub(crate) session: Option<SessionId>,
    /// Idempotency key: a repeat returns the stored outcome and calls no model
    #[arg(long)]
    pub(crate) key: Option<Key>,
    /// Attach a PNG, JPEG, GIF or WebP; may be repeated
    #[arg(long, value_name = "FILE")]
    pub(crate) image: Vec<PathBuf>,
    /// Print only a reply that fits this JSON Schema
    #[arg(long, value_name = "FILE")]
    pub(crate) output_schema: Option<PathBuf>,
    #[command(flatten)]
    pub(crate) turn: TurnFlags,
}

#[derive(Debug, Args)]
pub(crate) struct Chat {
    /// Continue this session, or create it [default: a new one]
    #[arg(long, value_name = "ID")]
    pub(crate) session: Option<SessionId>,
    #[command(flatten)]
    pub(crate) turn: TurnFlags,
}

/// A turn keeps the grants and the limits that it began with. The flags are taken all the same, so that a script
/// can pass one set of flags to every command.
#[derive(Debug, Args)]
#[command(mut_arg("allow", |arg| arg.hide(true)), mut_arg("max_steps", |arg| arg.hide(true)))]
#[command(mut_arg("max_cost", |arg| arg.hide(true)))]
pub(crate) struct Resume {
    /// The session
    pub(crate) session: SessionId,
    #[command(flatten)]
    pub(crate) turn: TurnFlags,
}

#[derive(Debug, Args)]
pub(crate) struct Decide {
    #[command(flatten)]
    pub(crate) resume: Resume,
    /// The approval's id, as `run` or `sessions show` printed it
    pub(crate) approval: String,
}

#[derive(Debug, Args)]
#[command(group = ArgGroup::new("finding").required(true))]
pub(crate) struct Settle {
    /// The session
    pub(crate) session: SessionId,
    /// The call's id, as `resume` or `sessions show` printed it
    pub(crate) call: String,
    /// It took effect. Say how you know: the model reads it
    #[arg(long, value_name = "EVIDENCE", group = "finding", value_parser = evidence)]
    pub(crate) happened: Option<String>,
    /// It did not take effect, and no longer can
    #[arg(long, value_name = "EVIDENCE", group = "finding", value_parser = evidence)]
    pub(crate) did_not_happen: Option<String>,
}

fn evidence(text: &str) -> Result<String, &'static str> {
    if text.trim().is_empty() { Err("say how you know") } else { Ok(text.to_owned()) }
}

#[derive(Debug, Args)]
pub(crate) struct TurnFlags {
    /// The model, such as ollama:llama3.1:8b
    #[arg(long, value_name = "PROVIDER:ID")]
    pub(crate) model: Option<String>,
    /// What tools may do beyond reading: fs.write, shell.exec, net.fetch
    #[arg(long, value_name = "GRANTS", value_delimiter = ',')]
    pub(crate) allow: Vec<String>,
    /// The most model replies in a turn [default: 50]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    pub(crate) max_steps: Option<u32>,
    /// The most that a turn may cost. The model needs a price
    #[arg(long, value_name = "USD", value_parser = dollars)]
    pub(crate) max_cost: Option<Usd>,
    /// With `off`, shell commands run with all your rights [default: on]
    #[arg(long, value_name = "on|off", hide_possible_values = true)]
    pub(crate) sandbox: Option<Switch>,
}

fn dollars(text: &str) -> Result<Usd, &'static str> {
    let amount = text.strip_prefix('$').unwrap_or(text).parse::<f64>().ok();
    amount.and_then(|amount| amount.try_into().ok()).ok_or("write an amount of US dollars, such as 0.25")
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub(crate) enum Switch {
    On,
    Off,
}

#[derive(Debug, Subcommand)]
pub(crate) enum Sessions {
    /// List sessions, the latest first
    #[command(after_help = help::LIST)]
    List,
    /// Print a session's journal
    #[command(after_help = help::SHOW)]
    Show {
        /// The session
        id: SessionId,
    },
    /// Copy a session's closed turns to a new session, and print its id
    #[command(after_help = help::FORK)]
    Fork {
        /// The session
        id: SessionId,
        /// The copy's id [default: a random one]
        #[arg(long, value_name = "ID")]
        session: Option<SessionId>,
        /// The last turn to copy, or 0 for none [default: the last that has ended]
        #[arg(long, value_name = "N")]
        turn: Option<u64>,
    },
    /// Remove a session for good
    #[command(after_help = help::REMOVE)]
    Remove {
        /// The session
        id: SessionId,
        /// Remove it even if the outcome of one of its calls is unknown
        #[arg(long)]
        force: bool,
    },
}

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
        is_turn: matches!(words.get(1).and_then(|word| word.to_str()), Some("run" | "resume" | "approve" | "deny")),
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
