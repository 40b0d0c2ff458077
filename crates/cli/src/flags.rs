//! The flags that several subcommands share.

use std::path::PathBuf;

use clap::{Args, ValueEnum, ValueHint, value_parser};
use keelwork::Usd;

#[derive(Clone, Debug, Args)]
#[command(next_help_heading = "Common options", next_display_order = 100)]
pub(crate) struct Common {
    /// Where sessions, keys and settings are kept [default: $KEELWORK_HOME, else ~/.keelwork]
    #[arg(long, global = true, value_name = "DIR", value_hint = ValueHint::DirPath)]
    pub(crate) home: Option<PathBuf>,
    /// The configuration file [default: keelwork.toml in the home folder, merged with the workspace's if trusted]
    #[arg(long, global = true, value_name = "FILE")]
    pub(crate) config: Option<PathBuf>,
    /// The folder that tools work in [default: the current folder, or for a resumed turn its original folder]
    #[arg(long, global = true, value_name = "DIR", value_hint = ValueHint::DirPath)]
    pub(crate) workspace: Option<PathBuf>,
    /// Ignore the workspace's keelwork.toml, including its restrictions, even if you have trusted it
    #[arg(long, global = true)]
    pub(crate) ignore_workspace_config: bool,
    /// Print one JSON object per line, and never prompt
    #[arg(long, global = true)]
    pub(crate) json: bool,
}

#[derive(Debug, Args)]
pub(crate) struct TurnFlags {
    /// The model, such as ollama:llama3.1:8b
    #[arg(long, value_name = "PROVIDER:ID")]
    pub(crate) model: Option<String>,
    /// What tools may do beyond reading: fs.write, shell.exec, net.fetch
    #[arg(long, value_name = "GRANTS", value_delimiter = ',')]
    pub(crate) allow: Vec<String>,
    /// Enable and allow tools that run at the model's provider: web_search, code_execution
    #[arg(long, value_name = "TOOLS", value_delimiter = ',', value_parser = hosted_tool)]
    pub(crate) hosted: Vec<keelwork::HostedTool>,
    /// Maximum number of model replies per turn [default: 50]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    pub(crate) max_steps: Option<u32>,
    /// Maximum cost of a turn, in US dollars. The model's price must be known
    #[arg(long, value_name = "USD", value_parser = dollars)]
    pub(crate) max_cost: Option<Usd>,
    /// Whether to sandbox shell commands. With `off`, they run with your full permissions [default: on]
    #[arg(long, value_name = "on|off", hide_possible_values = true)]
    pub(crate) sandbox: Option<Switch>,
}

fn hosted_tool(name: &str) -> Result<keelwork::HostedTool, &'static str> {
    keelwork::HostedTool::named(name).ok_or("expected web_search or code_execution")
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

/// Reads a flag whose value is JSON.
pub(crate) fn json(text: &str) -> serde_json::Result<serde_json::Value> {
    serde_json::from_str(text)
}
