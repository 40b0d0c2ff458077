//! An agent on a site, whose tools are called through the real gate and journal.

use std::{ops::Deref, sync::Arc};

use keelwork::message::{ToolResult, ToolStatus};
use keelwork::{Agent, AgentBuilder, EventBody, Session, TurnStatus};
use keelwork_conformance::{ScriptedModel, Step};
use keelwork_workspace::{UndoReport, Workspace, fs::LocalFileSystem};
use serde_json::{Value, json};

use crate::site::{Site, assert_has};

/// A secret that every fixture's agent knows.
pub(crate) const KEY: &str = "sk-QZJXWVKQZJXWVKQZJXWVK";

pub(crate) struct Fixture {
    site: Site,
    pub(crate) agent: Agent,
    pub(crate) session: Session,
}

pub(crate) fn builder(workspace: Workspace) -> AgentBuilder {
    keelwork::without_model().plugin(workspace).grant("fs.write").grant("shell.exec").secret(KEY)
}

pub(crate) fn write(path: &str, content: &str) -> Step {
    Step::call("write", json!({"path": path, "content": content}))
}

pub(crate) fn read(path: &str) -> Step {
    Step::call("read", json!({"path": path}))
}

pub(crate) fn bash(command: &str) -> Step {
    Step::call("bash", json!({"command": command}))
}

pub(crate) fn edits(path: &str, pairs: &[(&str, &str)]) -> Value {
    json!({"path": path, "edits": pairs.iter().map(|(old, new)| json!({"old": old, "new": new})).collect::<Vec<_>>()})
}

impl Fixture {
    /// A fixture on `files`, with no sandbox.
    pub(crate) async fn with(files: &[(&str, &str)]) -> Self {
        Self::on(Site::with(files), |site| builder(site.workspace().sandbox(false))).await
    }

    pub(crate) async fn on(site: Site, build: impl FnOnce(&Site) -> AgentBuilder) -> Self {
        let agent = build(&site).build().await.unwrap();
        Self { session: agent.session("user", "work").await.unwrap(), agent, site }
    }

    /// A fixture on which a model has taken `steps`, in one turn.
    pub(crate) async fn after(site: Site, workspace: Workspace, steps: Vec<Step>) -> Self {
        let model = ScriptedModel::new(steps.into_iter().chain([Step::text("Done")]));
        let fixture =
            Self::on(site, |_| builder(workspace).plugin(keelwork::turn::LoopPlugin::new()).plugin(model)).await;
        assert_eq!(fixture.session.turn("Go").await.unwrap().status, TurnStatus::Completed);
        fixture
    }

    pub(crate) async fn call(&self, tool: &str, arguments: Value) -> ToolResult {
        let outcome = self.session.call(tool, arguments).await.unwrap();
        outcome.result.clone().unwrap_or_else(|| panic!("no result: {outcome:?}"))
    }

    /// The text of a call that must succeed.
    pub(crate) async fn ok(&self, tool: &str, arguments: Value) -> String {
        let result = self.call(tool, arguments.clone()).await;
        assert_eq!(result.status, ToolStatus::Ok, "{tool} {arguments}: {}", result.parts.text());
        result.parts.text().to_string()
    }

    /// The text of a call that must be known to have failed, because of `why`.
    pub(crate) async fn fails(&self, tool: &str, arguments: Value, why: &str) -> String {
        let result = self.call(tool, arguments.clone()).await;
        assert_eq!(result.status, ToolStatus::Error, "{tool} {arguments}: {}", result.parts.text());
        assert_has(&result.parts.text(), why);
        result.parts.text().to_string()
    }

    pub(crate) async fn results(&self) -> Vec<ToolResult> {
        let events = self.session.events().await.unwrap().into_iter();
        events
            .filter_map(|event| if let EventBody::ToolResult(result) = event.body { Some(result) } else { None })
            .collect()
    }

    /// The text of a command's result.
    pub(crate) async fn bash(&self, command: &str) -> String {
        self.ok("bash", json!({"command": command})).await
    }

    /// A fixture on `site` whose model takes each list of steps in a turn of its own. See [`Fixture::next_turn`].
    pub(crate) async fn scripted(site: Site, turns: Vec<Vec<Step>>) -> (Self, ScriptedModel) {
        let model =
            ScriptedModel::new(turns.into_iter().flat_map(|steps| steps.into_iter().chain([Step::text("Done")])));
        let plugins = |site: &Site| builder(site.workspace().sandbox(false)).plugin(keelwork::turn::LoopPlugin::new());
        (Self::on(site, |site| plugins(site).plugin(model.clone())).await, model)
    }

    /// Runs a turn, and returns its last tool result.
    pub(crate) async fn next_turn(&self) -> ToolResult {
        assert_eq!(self.session.turn("Go").await.unwrap().status, TurnStatus::Completed);
        self.results().await.pop().unwrap()
    }

    pub(crate) async fn undo(&self) -> keelwork::Result<UndoReport> {
        let fs = Arc::new(LocalFileSystem::new(&self.root).unwrap());
        keelwork_workspace::undo(&**self.agent.steps().sessions(), self.session.key(), fs).await
    }
}

impl Deref for Fixture {
    type Target = Site;

    fn deref(&self) -> &Site {
        &self.site
    }
}

pub(crate) fn utf16(text: &str, bytes: fn(u16) -> [u8; 2]) -> Vec<u8> {
    format!("\u{feff}{text}").encode_utf16().flat_map(bytes).collect()
}
