//! `keelwork check` and `keelwork schema`.

use std::{path::Path, sync::Arc};

use keelwork::tool::{Gate, ToolsOptions};
use keelwork::{Workspace, plugin::Ports, workspace::skills::Skills};
use serde_json::json;

use crate::config::{self, Fault};
use crate::failure::{Failure, Status};
use crate::host::{self, Host};
use crate::terminal::{Console, Tone};

const OTHER_TOOLS: [&str; 7] =
    ["start_task", "task_status", "schedule_task", "web_fetch", "recall", "load_skill", "read_skill_reference"];

/// Loading `host` has checked the graph. This adds what needs the tools' names, and reports.
pub(super) async fn check(graph: bool, host: &Host, console: &mut Console) -> Result<Status, Failure> {
    let workspace = host.workspace(None)?;
    host.require_trust()?;
    host.mention_untrusted(console);
    let tools =
        Workspace::with_options(host.workspace_options(&workspace)?).tools().await.map_err(Failure::of_setup)?;
    let ports = tools.into_iter().fold(Ports::new(), |ports, tool| ports.with(Arc::new(tool)));
    let mut options: ToolsOptions = host.config.options("tools")?;
    // A server's tools are not known until it is started.
    options.ask.retain(|name| !host.config.has("mcp") && !OTHER_TOOLS.contains(&name.as_str()));
    if let Err(error) = Gate::from_ports(&ports, options) {
        return Err(host.config.refuse(vec![Fault { path: "tools.ask".into(), message: error.message().into() }]));
    }

    let plugins: Vec<_> = host.plan.plugins().map(|manifest| &*manifest.id).collect();
    if console.is_json() {
        let mermaid = graph.then(|| host.plan.mermaid());
        console.record("check", &json!({"config": host.config.file(), "plugins": plugins, "graph": mermaid}));
    } else if graph {
        console.print(Tone::Plain, host.plan.mermaid().trim_end());
    } else {
        let subject = host.config.file().map_or("The default configuration".into(), Path::to_string_lossy);
        console.print(Tone::Plain, &format!("{subject} is valid. Plugins in order: {}", plugins.join(", ")));
    }
    Ok(Status::Completed)
}

/// It reads no configuration, so that it can help to mend one.
pub(super) fn schema(console: &mut Console) -> Status {
    let on_sqlite = host::preset(Path::new(""), Skills::new(), &Default::default(), |id| id != "postgres");
    let schema = config::schema(host::with_postgres(on_sqlite).graph());
    console.json_text(&if console.is_json() { schema.to_string() } else { format!("{schema:#}") });
    Status::Completed
}
