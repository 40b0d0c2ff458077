//! The subcommands. Each has a module with its flags, a variant of [`Command`] and an arm in [`dispatch`].

#[cfg(not(feature = "full"))]
mod absent;
mod chat;
mod check;
#[cfg(feature = "full")]
mod eval;
mod journal;
mod lines;
mod mcp;
mod models;
mod models_check;
mod notes;
mod pending;
mod resume;
mod run;
#[cfg(feature = "full")]
mod serve;
mod sessions;
mod settle;
mod sign_in;
mod skills;
mod tasks;
mod undo;

#[cfg(not(feature = "full"))]
use absent::{eval, serve};
use clap::{CommandFactory, Parser, Subcommand};
use keelwork::{Decision, SessionId};
use models_check::ModelsCommand;
use resume::{Answer, Approve, Decide, EndOfWait, Resume};
use tracing::level_filters::LevelFilter;

use crate::failure::{Failure, Status};
use crate::flags::{Common, Switch};
use crate::terminal::{Console, Tone};
use crate::turn::{Driver, report_failure};
use crate::{help, host::Host, shell_line::ShellLine, signals::Signals};

/// An agent that loses nothing and repeats no effect when it is killed.
#[derive(Debug, Parser)]
#[command(name = "keelwork", bin_name = "keelwork", version, after_help = help::TOP)]
pub(crate) struct Cli {
    #[command(subcommand)]
    pub(crate) command: Command,
    #[command(flatten)]
    pub(crate) common: Common,
}

#[derive(Debug, Subcommand)]
pub(crate) enum Command {
    /// Run one turn: the reply goes to stdout, progress to stderr
    #[command(after_help = help::RUN)]
    Run(run::Run),
    /// Chat with the agent interactively
    #[command(after_help = help::CHAT)]
    Chat(chat::Chat),
    /// Continue an interrupted, cancelled, failed or suspended turn
    #[command(after_help = help::RESUME)]
    Resume(Resume),
    /// Approve a pending tool call, then continue the turn
    #[command(after_help = help::APPROVE)]
    Approve(Approve),
    /// Deny a pending tool call, then continue the turn
    #[command(after_help = help::DENY)]
    Deny(Decide),
    /// Answer the agent's question, then continue the turn
    #[command(after_help = help::ANSWER)]
    Answer(Answer),
    /// Record whether a tool call with an unknown outcome took effect
    #[command(after_help = help::SETTLE)]
    Settle(settle::Settle),
    /// List pending approvals, other waits and tool calls with unknown outcomes, in all sessions
    #[command(after_help = help::PENDING)]
    Pending,
    /// List, show, fork, export or remove sessions
    #[command(subcommand, after_help = help::SESSIONS)]
    Sessions(sessions::Sessions),
    /// List, edit or erase what the agent remembers across sessions
    #[command(after_help = notes::EXAMPLES, disable_help_subcommand = true)]
    Notes {
        #[command(subcommand)]
        command: Option<notes::NotesCommand>,
    },
    /// List, add or cancel background tasks and schedules
    Tasks(tasks::TasksArgs),
    /// Serve the HTTP API and the console, and run tasks and schedules
    #[command(after_help = help::SERVE)]
    Serve(serve::Serve),
    /// Evaluate agents on a suite of tasks
    #[command(subcommand, after_help = eval::EXAMPLES)]
    Eval(eval::Eval),
    /// Restore the files that a turn changed
    #[command(after_help = help::UNDO)]
    Undo {
        /// The session
        session: SessionId,
        /// The turn to undo [default: the last]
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
    /// List the available skills, and any problems in their files
    #[command(after_help = help::SKILLS)]
    Skills,
    /// Trust the workspace's keelwork.toml, AGENTS.md and skills until they change
    #[command(after_help = help::TRUST)]
    Trust {
        /// Stop trusting this workspace
        #[arg(long)]
        revoke: bool,
    },
    /// List MCP tools and their hashes for pinning, sign in to an MCP server, or serve the agent over MCP
    #[command(after_help = help::MCP, disable_help_subcommand = true)]
    Mcp {
        #[command(subcommand)]
        command: Option<mcp::McpCommand>,
    },
    /// List the models that providers offer, or test a model
    #[command(after_help = help::MODELS, disable_help_subcommand = true)]
    Models {
        #[command(subcommand)]
        command: Option<ModelsCommand>,
        /// Ask only this provider [default: every provider that is configured, has a key or runs locally]
        provider: Option<String>,
        /// Save each model's context window and modalities to the catalog in the home folder
        #[arg(long)]
        save: bool,
    },
    /// Store a provider's API key, read from a prompt or stdin, or sign in to an endpoint that uses OAuth
    #[command(after_help = help::LOGIN)]
    Login {
        /// A built-in provider, such as anthropic, or a configured endpoint
        provider: String,
    },
    /// Remove a provider's stored key
    #[command(after_help = help::LOGOUT)]
    Logout {
        /// The provider
        provider: String,
    },
    /// Print a shell completion script
    #[command(after_help = help::COMPLETIONS)]
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
}

pub(crate) async fn dispatch(command: Command, common: &Common, console: &mut Console) -> Result<Status, Failure> {
    prepare_log(&command, console);
    let host = || Host::load(common);
    match command {
        Command::Run(args) => {
            let named = run::named_session(&args);
            let mut driver = driver(common, args.turn.sandbox, console)?;
            let result = run::run(args, common, &mut driver).await;
            Ok(close_turn(result, named.as_ref(), console))
        }
        Command::Resume(args) => continue_turn(args, None, common, console).await,
        Command::Approve(Approve { decide: Decide { resume, approval }, arguments }) => {
            let decision = arguments.map_or_else(Decision::approve, Decision::approve_with);
            continue_turn(resume, Some((approval, EndOfWait::Decision(decision))), common, console).await
        }
        Command::Deny(Decide { resume, approval }) => {
            continue_turn(resume, Some((approval, EndOfWait::Decision(Decision::deny()))), common, console).await
        }
        Command::Answer(Answer { resume, wait, value }) => {
            continue_turn(resume, Some((wait, EndOfWait::Answer(value))), common, console).await
        }
        Command::Chat(args) => {
            let driver = Driver { in_chat: console.can_ask(), ..driver(common, args.turn.sandbox, console)? };
            chat::chat(args, &host()?, driver).await
        }
        Command::Settle(args) => settle::settle(args, &host()?, console).await,
        Command::Pending => pending::pending(&host()?, &ShellLine::new(common, None), console).await,
        Command::Sessions(command) => sessions::manage(command, &host()?, &ShellLine::new(common, None), console).await,
        Command::Notes { command } => notes::manage(command, &host()?, console).await,
        Command::Tasks(args) => tasks::manage(args, &host()?, &ShellLine::new(common, None), console).await,
        Command::Serve(args) => serve::serve(args, &host()?, console).await,
        Command::Eval(command) => eval::dispatch(command, common, console).await,
        Command::Undo { session, turn } => {
            undo::undo(&session, turn.map(keelwork::TurnNumber), &host()?, console).await
        }
        Command::Check { graph } => check::check(graph, &host()?, console).await,
        Command::Schema => Ok(check::schema(console)),
        Command::Skills => skills::list(&host()?, console),
        Command::Trust { revoke } => skills::trust(revoke, common, console),
        Command::Mcp { command } => mcp::run(command, &host()?, console).await,
        Command::Models { command: Some(ModelsCommand::Check(args)), provider: None, save: false } => {
            models_check::check(args, &host()?, console).await
        }
        Command::Models { command: Some(_), .. } => {
            let message = "`models check` takes no provider and no --save; name a model with `--model PROVIDER:ID`";
            Err(Failure::usage("input.invalid_flag", message))
        }
        Command::Models { command: None, provider, save } => models::list(provider, save, &host()?, console).await,
        Command::Login { provider } => models::login(&provider, &host()?, console).await,
        Command::Logout { provider } => models::logout(&provider, common, console).await,
        Command::Completions { shell } => Ok(completions(shell, console)),
    }
}

/// A server tells its operator what goes wrong. Any other command has a person or a script to tell, and does that itself.
fn prepare_log(command: &Command, console: &mut Console) {
    use Command::{Answer, Approve, Chat, Deny, Eval, Resume, Run, Serve};
    let is_server = matches!(command, Serve(_) | Command::Mcp { command: Some(mcp::McpCommand::Serve(_)) });
    crate::logs::configure(if is_server { LevelFilter::WARN } else { LevelFilter::OFF }, console);
    // A command that runs turns starts its log with its exporter, once the configuration has been read.
    if !is_server && !matches!(command, Answer(_) | Approve(_) | Chat(_) | Deny(_) | Eval(_) | Resume(_) | Run(_)) {
        crate::telemetry::start_log_alone();
    }
}

fn driver<'a>(common: &Common, sandbox: Option<Switch>, console: &'a mut Console) -> Result<Driver<'a>, Failure> {
    Ok(Driver { console, signals: Signals::listen()?, shell: ShellLine::new(common, sandbox), in_chat: false })
}

async fn continue_turn(
    args: Resume,
    end: Option<(String, EndOfWait)>,
    common: &Common,
    console: &mut Console,
) -> Result<Status, Failure> {
    let session = args.session.clone();
    let mut driver = driver(common, args.turn.sandbox, console)?;
    let result = resume::resume(args, end, common, &mut driver).await;
    Ok(close_turn(result, Some(&session), console))
}

/// Makes sure that a turn command ends with its `result` line.
fn close_turn(result: Result<Status, Failure>, session: Option<&SessionId>, console: &mut Console) -> Status {
    result.unwrap_or_else(|failure| report_failure(console, session, &failure))
}

fn completions(shell: clap_complete::Shell, console: &mut Console) -> Status {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "keelwork", &mut script);
    let script = String::from_utf8_lossy(&script);
    if console.is_json() {
        console.record("completions", &serde_json::json!({"shell": shell.to_string(), "script": script}));
    } else {
        console.print(Tone::Plain, script.trim_end());
    }
    Status::Completed
}
