//! Making adapters of the candidates that a suite describes.

use std::time::Duration;

use keelwork::workspace::shell::{Bash, Command, SandboxedBash};
use keelwork::{Agent, Workspace, workspace::WorkspaceOptions};
use keelwork_evals::{AgentAdapter, AgentSpec, CandidateKind, CandidateSpec, CommandAdapter, Eval, Suite};
use keelwork_support::spelling::suggestion;
use serde_json::json;

use super::configured::Configured;
use crate::failure::Failure;
use crate::flags::Switch;
use crate::host::{Host, Setup};
use crate::input;
use crate::terminal::{Console, Tone};

const SHELL: &str = "shell.exec";

/// The suite's candidates, or else one agent, with a copy of each agent that names no model for each of `models`.
pub(super) fn with_models(suite: &Suite, models: &[String]) -> Result<Vec<CandidateSpec>, Failure> {
    let plain = [CandidateSpec::new("agent", CandidateKind::Agent(AgentSpec::default()))];
    let written = if suite.candidates.is_empty() { &plain[..] } else { &suite.candidates[..] };
    let is_open = |it: &&CandidateSpec| matches!(&it.kind, CandidateKind::Agent(agent) if agent.model.is_none());
    let open = written.iter().filter(is_open).count();
    if open == 0 && !models.is_empty() {
        let message =
            "--model applies only to agent candidates that do not set `model`, and there are none; remove --model";
        return Err(Failure::usage("input.invalid_flag", message));
    }
    let mut all = Vec::new();
    for candidate in written {
        let name = &candidate.name;
        match &candidate.kind {
            CandidateKind::Agent(agent) => {
                if let Some(fault) = agent.grants.iter().find_map(|grant| input::grant_fault(grant)) {
                    return Err(Failure::usage("input.unknown_grant", format!("in the candidate `{name}`, {fault}")));
                }
                if agent.model.is_some() || models.is_empty() {
                    all.push(candidate.clone());
                    continue;
                }
                all.extend(models.iter().map(|model| {
                    let mut agent = agent.clone();
                    agent.model = Some(model.clone());
                    let name = match (models.len(), open) {
                        (1, _) => name.clone(),
                        (_, 1) => model.clone(),
                        _ => format!("{name}/{model}"),
                    };
                    CandidateSpec::new(name, CandidateKind::Agent(agent))
                }));
            }
            _ => all.push(candidate.clone()),
        }
    }
    Ok(all)
}

/// Those of `all` that are `named`, or all if none is.
pub(super) fn chosen(all: &[CandidateSpec], named: &[String]) -> Result<Vec<CandidateSpec>, Failure> {
    let names: Vec<_> = all.iter().map(|candidate| candidate.name.as_str()).collect();
    if let Some(name) = named.iter().find(|name| !names.contains(&name.as_str())) {
        let message = format!("there is no candidate `{name}`; {}", suggestion(name, names.iter().copied()));
        return Err(Failure::usage("input.unknown_candidate", message));
    }
    Ok(all.iter().filter(|candidate| named.is_empty() || named.contains(&candidate.name)).cloned().collect())
}

/// Makes candidates of what `keelwork run` would build, but with sessions that are kept in memory.
pub(super) struct CandidateFactory {
    host: Host,
    /// Made while the host still knew of the user's database, which they hide.
    workspace: WorkspaceOptions,
    sandbox: Switch,
}

impl CandidateFactory {
    /// The sandbox is on whatever the configuration says, since without it a command can read the references.
    pub(super) fn new(mut host: Host, sandbox: Option<Switch>) -> Result<Self, Failure> {
        let mut workspace = host.workspace_options(&host.home)?;
        let sandbox = sandbox.unwrap_or(Switch::On);
        workspace.sandbox.enabled = sandbox == Switch::On;
        host.config.drop_stores();
        Ok(Self { host, workspace, sandbox })
    }

    pub(super) async fn enter(
        &self,
        eval: Eval<'static>,
        CandidateSpec { name, kind, .. }: CandidateSpec,
        suite: &Suite,
        console: &mut Console,
    ) -> Result<Eval<'static>, Failure> {
        let entered = match kind {
            CandidateKind::Agent(spec) => self.agent(spec, console).await.map(|agent| eval.candidate(&name, agent)),
            CandidateKind::Command(spec) => CommandAdapter::new(spec, &suite.folder)
                .map(|command| eval.candidate(&name, command))
                .map_err(Into::into),
        };
        entered.map_err(|failure| failure.about(format_args!("the candidate `{name}`")))
    }

    async fn agent(&self, mut spec: AgentSpec, console: &mut Console) -> Result<Configured, Failure> {
        let model = match spec.model.clone() {
            Some(model) => model,
            None => self.host.require_model(console).await?,
        };
        let empty = tempfile::tempdir().map_err(|cause| Failure::system("create a temporary folder", &cause))?;
        let setup =
            Setup { workspace: empty.path(), model: &model, replaces_stored: false, sandbox: Some(self.sandbox) };
        let builder = self.host.builder(setup, console).await?.without("sqlite");

        // What would spoil every trial is found before the first, and is not scored.
        let agent = builder.clone().build().await.map_err(Failure::of_setup)?;
        crate::mcp::mention_problems(&agent, console);
        let checked = check_tools(&agent, spec.tools.as_deref().unwrap_or_default()).await;
        agent.shutdown(Duration::from_secs(2)).await?;
        checked?;
        if self.host.config.has("mcp") {
            console.note(
                Tone::Warning,
                "MCP servers are not sandboxed, so a server that reads files can read the \
                 references (expected answers)",
            );
        }
        if self.host.grants()?.contains(&SHELL.into()) || spec.grants.iter().any(|grant| grant == SHELL) {
            let mut options = self.workspace.clone();
            options.root = empty.path().to_owned();
            if self.sandbox == Switch::On {
                SandboxedBash::new(&Workspace::with_options(options))
                    .run(Command::new("true"), &mut |_: &[u8]| ())
                    .await?;
            } else {
                console.note(
                    Tone::Warning,
                    "with the sandbox off, a shell command can read the references (expected answers)",
                );
            }
        }

        spec.model = Some(model);
        let options = self.workspace.clone();
        let adapter = AgentAdapter::new(move |assignment| {
            let mut options = options.clone();
            options.root = assignment.workspace.clone();
            options.hide.extend(assignment.hidden.iter().cloned());
            builder.clone().configure("workspace", json!(options))
        });
        Configured::new(adapter.with_spec(spec), &self.host)
    }
}

/// A misspelt tool would leave the agent without it, in silence. With no tool active, the gate refuses a call of one
/// that it knows and calls any other invalid, so nothing runs.
async fn check_tools(agent: &Agent, tools: &[String]) -> Result<(), Failure> {
    for tool in tools {
        let session = agent.session("eval", "check").await?;
        let outcome = session.call(tool, json!({})).only_tools([""; 0]).spawn().outcome().await?;
        if outcome.result.is_some_and(|result| result.invalid) {
            return Err(Failure::usage("input.unknown_tool", format!("there is no tool `{tool}`; correct `tools`")));
        }
    }
    Ok(())
}
