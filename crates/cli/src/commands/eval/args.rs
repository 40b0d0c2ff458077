//! The command line of `keelwork eval`.

use std::path::PathBuf;

use clap::{Args, Subcommand, ValueEnum, ValueHint, value_parser};

use crate::flags::Switch;

pub(crate) const EXAMPLES: &str = "\
Examples:
  keelwork eval validate suite.toml
  keelwork eval run suite.toml --out runs/before
  keelwork eval inspect runs/before --failed
  keelwork eval compare runs/before runs/after

Exit status of run and grade: 0 every trial has a verdict and every gate holds, 1 if not, 2 bad usage or a bad suite,
130 cancelled, 143 terminated.";

const RUN_EXAMPLES: &str = "\
Examples:
  keelwork eval run suite.toml --model ollama:llama3.1:8b
  keelwork eval run suite.toml --model lab:small --model lab:large --repetitions 5
  keelwork eval run suite.toml --out runs/nightly     # the same line resumes it";

const GRADE_EXAMPLES: &str = "\
Examples:
  keelwork eval grade runs/nightly
  keelwork eval grade runs/nightly --suite stricter.toml";

const CALIBRATE_EXAMPLES: &str = "\
Examples:
  keelwork eval export runs/nightly --format labels --out labels.csv     # then fill in the column `label`
  keelwork eval calibrate runs/nightly --labels labels.csv";

const INSPECT_EXAMPLES: &str = "\
Examples:
  keelwork eval inspect runs/nightly
  keelwork eval inspect runs/nightly --failed --candidate small
  keelwork eval inspect runs/nightly --task port --json";

const COMPARE_EXAMPLES: &str = "\
Examples:
  keelwork eval compare runs/before runs/after --fail-if-worse
  keelwork eval compare runs/nightly --baseline small --candidate large";

const EXPORT_EXAMPLES: &str = "\
Examples:
  keelwork eval export runs/nightly --format csv --out trials.csv
  keelwork eval export runs/nightly --format json | jq .summary
  keelwork eval export runs/nightly --format langfuse";

#[derive(Debug, Subcommand)]
pub(crate) enum Eval {
    /// Check a suite and the files that it names, and run nothing
    #[command(after_help = "Example:\n  keelwork eval validate suite.toml")]
    Validate {
        /// The suite's TOML file
        suite: PathBuf,
    },
    /// Run and grade a suite, or resume a run of it
    #[command(after_help = RUN_EXAMPLES)]
    Run(Run),
    /// Grade a run's stored trials again, with no candidate called
    #[command(after_help = GRADE_EXAMPLES)]
    Grade {
        /// The run's folder
        run: PathBuf,
        /// The suite to grade by [default: the one that it was run by, as it is now]
        #[arg(long, value_name = "FILE")]
        suite: Option<PathBuf>,
    },
    /// Measure how well a judge agrees with labels
    #[command(after_help = CALIBRATE_EXAMPLES)]
    Calibrate {
        /// The run's folder
        run: PathBuf,
        /// The labels, as CSV, JSON Lines or TOML
        #[arg(long, value_name = "FILE")]
        labels: PathBuf,
        /// The grader to measure [default: each judge]
        #[arg(long, value_name = "NAME")]
        grader: Option<String>,
    },
    /// Show a run's results, or the transcripts of the trials that the flags choose
    #[command(after_help = INSPECT_EXAMPLES)]
    Inspect(Inspect),
    /// Compare two runs, or two candidates of one, task by task
    #[command(after_help = COMPARE_EXAMPLES)]
    Compare(Compare),
    /// Write a run in another format, or send it to a service
    #[command(after_help = EXPORT_EXAMPLES)]
    Export {
        /// The run's folder
        run: PathBuf,
        /// What to make of it
        #[arg(long)]
        format: Format,
        /// The file to create [default: stdout]
        #[arg(long, value_name = "FILE")]
        out: Option<PathBuf>,
    },
}

#[derive(Debug, Args)]
pub(crate) struct Run {
    /// The suite's TOML file
    pub(super) suite: PathBuf,
    /// The run's folder. A run that is there is resumed [default: a new folder under evals/ in the home]
    #[arg(long, value_name = "DIR", value_hint = ValueHint::DirPath)]
    pub(super) out: Option<PathBuf>,
    /// The model of each agent that names none. Repeat it to try several
    #[arg(long, value_name = "PROVIDER:ID")]
    pub(super) model: Vec<String>,
    /// Run only this candidate; may be repeated
    #[arg(long, value_name = "NAME")]
    pub(super) candidate: Vec<String>,
    /// How often each task is tried [default: the suite's]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=1000))]
    pub(super) repetitions: Option<u32>,
    /// How many trials run at once [default: the suite's]
    #[arg(long, value_name = "N", value_parser = value_parser!(u16).range(1..=256))]
    pub(super) concurrency: Option<u16>,
    /// With `off`, agents' shell commands have all your rights, and can read the references [default: on]
    #[arg(long, value_name = "on|off", hide_possible_values = true)]
    pub(super) sandbox: Option<Switch>,
}

#[derive(Debug, Args)]
pub(crate) struct Inspect {
    /// The run's folder
    pub(super) run: PathBuf,
    /// The trials of this task, or the trial of this id
    #[arg(long, value_name = "ID")]
    pub(super) task: Option<String>,
    /// The trials of this candidate
    #[arg(long, value_name = "NAME")]
    pub(super) candidate: Option<String>,
    /// The trials that did not pass
    #[arg(long)]
    pub(super) failed: bool,
}

#[derive(Debug, Args)]
pub(crate) struct Compare {
    /// The baseline's run
    pub(super) before: PathBuf,
    /// The candidate's run [default: the same]
    pub(super) after: Option<PathBuf>,
    /// The baseline [default: the one of the candidate's name, else the first]
    #[arg(long, value_name = "NAME")]
    pub(super) baseline: Option<String>,
    /// The candidate [default: each]
    #[arg(long, value_name = "NAME")]
    pub(super) candidate: Option<String>,
    /// Exit with 1 if a candidate is worse beyond chance, or a task lacks a verdict
    #[arg(long)]
    pub(super) fail_if_worse: bool,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
pub(crate) enum Format {
    /// The summary, the tasks and every trial
    Json,
    /// JUnit XML
    Junit,
    /// The report, as one page
    Html,
    /// A row for each trial
    Csv,
    /// A sheet for a person to label
    Labels,
    /// Send it to LANGFUSE_BASE_URL, with LANGFUSE_PUBLIC_KEY and LANGFUSE_SECRET_KEY
    Langfuse,
    /// Send it to LANGSMITH_ENDPOINT, with LANGSMITH_API_KEY
    Langsmith,
}
