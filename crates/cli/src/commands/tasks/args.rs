//! The command line of `keelwork tasks`.

use clap::{Args, Subcommand, ValueEnum};
use keelwork::SessionId;

use crate::flags::TurnFlags;

const EXAMPLES: &str = "\
Examples:
  keelwork tasks add \"Find the dead links in docs/\"
  keelwork tasks add --id digest --cron \"0 9 * * MON-FRI\" --zone Europe/Oslo \"Summarise the new commits\"
  keelwork tasks add --at 2031-05-17T09:00:00+02:00 --session fix --fork \"Is the bug still there?\"
  keelwork tasks list
  keelwork tasks cancel digest

Tasks and schedules run only while `keelwork serve` is running in the same folder.";

const LIST_EXAMPLES: &str = "\
Examples:
  keelwork tasks list
  keelwork tasks list --session fix --json";

const CANCEL_EXAMPLES: &str = "\
Examples:
  keelwork tasks cancel digest
  keelwork tasks cancel audit --session fix";

#[derive(Debug, Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct TasksArgs {
    /// The default is `list`
    #[command(subcommand)]
    pub(super) verb: Option<Verb>,
}

#[derive(Debug, Subcommand)]
pub(super) enum Verb {
    /// List schedules, then tasks, most recent first
    #[command(after_help = LIST_EXAMPLES)]
    List {
        /// List only this session's tasks and schedules
        #[arg(long, value_name = "ID")]
        session: Option<SessionId>,
    },
    /// Add a task and print its id. With --cron or --at, add a schedule instead
    #[command(after_help = EXAMPLES)]
    Add(Box<Add>),
    /// Remove a schedule, or stop a task
    #[command(after_help = CANCEL_EXAMPLES)]
    Cancel {
        /// The id of the schedule or task
        id: String,
        /// The task's session. Needed only if a schedule or another session's task has the same id
        #[arg(long, value_name = "ID")]
        session: Option<SessionId>,
    },
}

#[derive(Debug, Args)]
#[command(mut_arg("sandbox", |arg| arg.hide(true)))]
pub(super) struct Add {
    /// What to do. With `-`, it is read from stdin
    pub(super) prompt: String,
    /// The task's or schedule's id. Repeating the command with the same id adds no duplicate [default: a random one]
    #[arg(long)]
    pub(super) id: Option<String>,
    /// Run repeatedly, on this five-field cron expression
    #[arg(long, value_name = "PATTERN", group = "when")]
    pub(super) cron: Option<String>,
    /// The IANA time zone of --cron [default: this machine's]
    #[arg(long, requires = "cron", conflicts_with = "at")]
    pub(super) zone: Option<String>,
    /// Run once, at this RFC 3339 time
    #[arg(long, value_name = "TIME", group = "when")]
    pub(super) at: Option<String>,
    /// What to do if a run is due while the previous run is unfinished [default: skip]
    #[arg(long, requires = "cron")]
    pub(super) overlap: Option<OnOverlap>,
    /// What to do about runs that were missed while no server was running [default: run-latest]
    #[arg(long, requires = "when")]
    pub(super) missed: Option<OnMissed>,
    /// Send each result to this session, where the agent replies to it [default: only store the results]
    #[arg(long, value_name = "ID")]
    pub(super) session: Option<SessionId>,
    /// Start the task with a copy of the conversation in --session
    #[arg(long, requires = "session")]
    pub(super) fork: bool,
    /// Run the task with this agent, defined as [agents.NAME] in the configuration
    #[arg(long, value_name = "NAME")]
    pub(super) agent: Option<String>,
    /// A task's time limit in seconds, counted from when a server first runs it [default: 1800]
    #[arg(long, value_name = "N")]
    pub(super) timeout_seconds: Option<u32>,
    #[command(flatten)]
    pub(super) turn: TurnFlags,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub(super) enum OnOverlap {
    Skip,
    Allow,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub(super) enum OnMissed {
    RunLatest,
    Skip,
}
