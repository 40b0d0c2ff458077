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

#[derive(Debug, Args)]
pub(crate) struct TurnFlags {
    /// The model, such as ollama:llama3.1:8b
    #[arg(long, value_name = "PROVIDER:ID")]
    pub(crate) model: Option<String>,
    /// What tools may do beyond reading: fs.write, shell.exec, net.fetch
    #[arg(long, value_name = "GRANTS", value_delimiter = ',')]
    pub(crate) allow: Vec<String>,
    /// Let the provider run these, and grant them: web_search, code_execution
    #[arg(long, value_name = "TOOLS", value_delimiter = ',', value_parser = hosted_tool)]
    pub(crate) hosted: Vec<keelwork::HostedTool>,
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

fn hosted_tool(name: &str) -> Result<keelwork::HostedTool, &'static str> {
    keelwork::HostedTool::named(name).ok_or("write web_search or code_execution")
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
