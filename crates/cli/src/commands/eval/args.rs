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

Exit status of run and grade: 0 if every trial was graded and every gate passed, 1 if not,
2 bad usage or an invalid suite, 130 cancelled, 143 terminated.";

const RUN_EXAMPLES: &str = "\
Examples:
  keelwork eval run suite.toml --model ollama:llama3.1:8b
  keelwork eval run suite.toml --model lab:small --model lab:large --repetitions 5
  keelwork eval run suite.toml --out runs/nightly     # repeat this command to resume the run";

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
    /// Check a suite and the files that it names, without running it
    #[command(after_help = "Example:\n  keelwork eval validate suite.toml")]
    Validate {
        /// The suite's TOML file
        suite: PathBuf,
    },
    /// Run and grade a suite, or resume a run of it
    #[command(after_help = RUN_EXAMPLES)]
    Run(Run),
    /// Grade a run's stored trials again, without rerunning the candidates
    #[command(after_help = GRADE_EXAMPLES)]
    Grade {
        /// The run's folder
        run: PathBuf,
        /// The suite whose graders to use [default: the current version of the run's suite file]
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
    /// Show a run's results, or the transcripts of selected trials
    #[command(after_help = INSPECT_EXAMPLES)]
    Inspect(Inspect),
    /// Compare two runs, or two candidates in one run, task by task
    #[command(after_help = COMPARE_EXAMPLES)]
    Compare(Compare),
    /// Write a run in another format, or send it to a service
    #[command(after_help = EXPORT_EXAMPLES)]
    Export {
        /// The run's folder
        run: PathBuf,
        /// The output format, or the service to upload to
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
    /// The run's folder. An existing run in it is resumed [default: a new folder under evals/ in the home folder]
    #[arg(long, value_name = "DIR", value_hint = ValueHint::DirPath)]
    pub(super) out: Option<PathBuf>,
    /// The model for agent candidates that do not set `model`. Repeat the flag to compare models
    #[arg(long, value_name = "PROVIDER:ID")]
    pub(super) model: Vec<String>,
    /// Run only this candidate; may be repeated
    #[arg(long, value_name = "NAME")]
    pub(super) candidate: Vec<String>,
    /// How many times to run each task [default: the suite's]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=1000))]
    pub(super) repetitions: Option<u32>,
    /// How many trials run at once [default: the suite's]
    #[arg(long, value_name = "N", value_parser = value_parser!(u16).range(1..=256))]
    pub(super) concurrency: Option<u16>,
    /// With `off`, agents' shell commands run with your full permissions and can read the reference answers
    /// [default: on]
    #[arg(long, value_name = "on|off", hide_possible_values = true)]
    pub(super) sandbox: Option<Switch>,
}

#[derive(Debug, Args)]
pub(crate) struct Inspect {
    /// The run's folder
    pub(super) run: PathBuf,
    /// Show this task's trials, or the trial with this id
    #[arg(long, value_name = "ID")]
    pub(super) task: Option<String>,
    /// Show this candidate's trials
    #[arg(long, value_name = "NAME")]
    pub(super) candidate: Option<String>,
    /// Show the trials that did not pass
    #[arg(long)]
    pub(super) failed: bool,
}

#[derive(Debug, Args)]
pub(crate) struct Compare {
    /// The folder of the baseline run
    pub(super) before: PathBuf,
    /// The folder of the run to compare with the baseline [default: the baseline run]
    pub(super) after: Option<PathBuf>,
    /// The candidate to use as the baseline [default: the one with the same name, or else the first]
    #[arg(long, value_name = "NAME")]
    pub(super) baseline: Option<String>,
    /// The candidate to compare with the baseline [default: every candidate]
    #[arg(long, value_name = "NAME")]
    pub(super) candidate: Option<String>,
    /// Exit with 1 if a candidate is significantly worse, or a task has no verdict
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
