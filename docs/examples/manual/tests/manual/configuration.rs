//! The manual's examples of `keelwork.toml` fit the plugins' options, and the options that its prose names exist.

use std::error::Error;

use keelwork::server::LimitOptions;
use keelwork::telemetry::{CapturePlugin, TelemetryOptions};
use keelwork::{AgentBuilder, Mcp, Notifier, Postgres, Web, Workspace};
use keelwork::{local::LocalOptions, sessions::WorkerPlugin, tasks::TasksPlugin};
use serde_json::{Map, Value};

use crate::page::Page;

fn agent() -> AgentBuilder {
    keelwork::standard()
        .plugin(CapturePlugin::new())
        .plugin(Mcp::new())
        .plugin(keelwork::Notes::new())
        .plugin(Notifier::to("https://example.com"))
        .plugin(Postgres::new())
        .plugin(TasksPlugin::new())
        .plugin(Web::new())
        .plugin(WorkerPlugin::new())
        .plugin(Workspace::at("."))
}

/// A block is a `keelwork.toml` unless its first line is a comment that names another file.
fn check(code: &str) -> Result<(), Box<dyn Error>> {
    let tables: Map<String, Value> = toml::from_str(code)?;
    if code.lines().next().is_some_and(|line| line.starts_with("# ") && line.ends_with(".toml")) {
        return Ok(());
    }
    let mut builder = agent();
    for (id, table) in tables {
        match &*id {
            // The command reads these tables itself.
            "bindings" => drop(serde_json::from_value::<Map<String, Value>>(table)?),
            "local" => drop(serde_json::from_value::<LocalOptions>(table)?),
            "server" => _ = serde_json::from_value::<LimitOptions>(table)?,
            "telemetry" => drop(serde_json::from_value::<TelemetryOptions>(table)?),
            _ => builder = builder.configure(id, table),
        }
    }
    builder.graph().resolve()?;
    Ok(())
}

/// The pages' names of the form `plugin.word` that are no option, event, error code or JSON file.
fn unknown_options(pages: impl IntoIterator<Item = Page>) -> Vec<String> {
    let schema = agent().graph().options_schema();
    let references = ["docs/reference/errors.md", "docs/reference/events.md"].map(|path| Page::read(path).code_spans());
    let is_unknown = |name: &String| {
        let Some((plugin, word)) = name.split_once('.') else { return false };
        let is_word = word.bytes().all(|byte| byte.is_ascii_lowercase() || byte == b'_') && word != "json";
        let lacks_it = schema["properties"].get(plugin).is_some_and(|table| table["properties"].get(word).is_none());
        is_word && lacks_it && !references.iter().any(|names| names.contains(name))
    };
    let mut unknown = Vec::new();
    for page in pages {
        let names = page.code_spans().into_iter().filter(is_unknown);
        unknown.extend(names.map(|name| format!("{}: {name}", page.path.display())));
    }
    unknown
}

#[test]
fn every_option_that_is_named_exists() {
    let unknown = unknown_options(Page::all());
    assert!(unknown.is_empty(), "{unknown:#?}");
}

#[test]
fn misspelt_option_is_noticed() {
    let page = Page::parse("a.md", "`loop.max_steps`, `loop.max_stepz`, `budget.unpriced` and `agent.steps()`");
    assert_eq!(unknown_options([page]), ["a.md: loop.max_stepz"]);
}

#[test]
fn every_toml_block_is_valid() {
    let blocks = Page::all().flat_map(|page| page.blocks).filter(|block| block.tag == "toml");
    let faults: Vec<_> =
        blocks.filter_map(|block| Some(format!("{}: {}", block.place, check(&block.code).err()?))).collect();
    assert!(faults.is_empty(), "{faults:#?}");
}

#[test]
fn unknown_table_or_option_is_noticed() {
    check("[loop]\nmax_steps = 3").unwrap();
    for code in ["[loop", "[looop]", "[loop]\nmax_stepz = 3", "[local]\nthreadz = 1", "[telemetry]\nurl = ''"] {
        assert!(check(code).is_err(), "{code}");
    }
}
