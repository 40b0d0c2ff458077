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

`keelwork serve`, in the same folder, runs them.";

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
    /// List schedules, then tasks, the latest first
    #[command(after_help = LIST_EXAMPLES)]
    List {
        /// Only those of this session
        #[arg(long, value_name = "ID")]
        session: Option<SessionId>,
    },
    /// Store a task, or with --cron or --at a schedule, and print its id
    #[command(after_help = EXAMPLES)]
    Add(Box<Add>),
    /// Remove a schedule, or stop a task
    #[command(after_help = CANCEL_EXAMPLES)]
    Cancel {
        /// The schedule or the task
        id: String,
        /// The task's session, if a schedule or another session's task has the same id
        #[arg(long, value_name = "ID")]
        session: Option<SessionId>,
    },
}

#[derive(Debug, Args)]
#[command(mut_arg("sandbox", |arg| arg.hide(true)))]
pub(super) struct Add {
    /// What to do. With `-`, it is read from stdin
    pub(super) prompt: String,
    /// Its name, which makes a repeat harmless [default: a random one]
    #[arg(long)]
    pub(super) id: Option<String>,
    /// Run whenever the clock fits these five cron fields
    #[arg(long, value_name = "PATTERN", group = "when")]
    pub(super) cron: Option<String>,
    /// The IANA time zone of --cron [default: this machine's]
    #[arg(long, requires = "cron", conflicts_with = "at")]
    pub(super) zone: Option<String>,
    /// Run once, at this RFC 3339 time
    #[arg(long, value_name = "TIME", group = "when")]
    pub(super) at: Option<String>,
    /// What to do while the last run has not ended [default: skip]
    #[arg(long, requires = "cron")]
    pub(super) overlap: Option<OnOverlap>,
    /// What to do about instants that passed while no server ran [default: run-latest]
    #[arg(long, requires = "when")]
    pub(super) missed: Option<OnMissed>,
    /// Report to this session, which answers each result [default: results are only kept]
    #[arg(long, value_name = "ID")]
    pub(super) session: Option<SessionId>,
    /// Begin with a copy of that session's conversation
    #[arg(long, requires = "session")]
    pub(super) fork: bool,
    /// Give the work to this named agent of the configuration
    #[arg(long, value_name = "NAME")]
    pub(super) agent: Option<String>,
    /// The time to a task's deadline, from when a server first runs it [default: 1800]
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
