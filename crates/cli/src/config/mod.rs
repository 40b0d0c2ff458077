//! `keelwork.toml`: a table of options for each plugin, and `[bindings]`.

mod document;

use std::path::{Path, PathBuf};

use keelwork::AgentBuilder;
use keelwork::plugin::{Graph, Plan, Problem, ProblemKind};
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};

use crate::{failure::Failure, input};

pub(crate) const FILE_NAME: &str = "keelwork.toml";
const BINDINGS: &str = "bindings";
/// The most faults that one report lists.
const MAX_FAULTS: usize = 50;

/// A configuration that is TOML. Whether it fits the plugins is for [`Config::plan`] to say.
#[derive(Default)]
pub(crate) struct Config {
    /// The files that it was read from. Faults are placed in the last, whose `text` this is.
    files: Vec<PathBuf>,
    text: String,
    tables: Map<String, Value>,
    bindings: Value,
}

/// Something wrong with the option at a dotted path.
pub(crate) struct Fault {
    pub(crate) path: String,
    pub(crate) message: String,
}

impl Config {
    /// Reads `file`, whose path is absolute.
    pub(crate) fn read(file: PathBuf) -> Result<Self, Failure> {
        let text = input::text_file(&file)?;
        Self::default().overlaid(file, text)
    }

    /// This with `text`, from `file`, merged over it. Tables merge, and any other value replaces.
    pub(crate) fn overlaid(mut self, file: PathBuf, text: String) -> Result<Self, Failure> {
        let mut tables = document::parse(&text).map_err(|(line, cause)| {
            Failure::usage("config.invalid", format!("{}:{line}: {cause}; correct the TOML there", file.display()))
        })?;
        anchor_paths(&mut tables, file.parent().unwrap_or(&file));
        tables.remove(BINDINGS).into_iter().for_each(|bindings| merge(&mut self.bindings, bindings));
        tables.into_iter().for_each(|(id, table)| merge(self.tables.entry(id).or_insert(Value::Null), table));
        if self.has("postgres") {
            self.tables.remove("sqlite");
        }
        self.files.push(file);
        Ok(Self { text, ..self })
    }

    /// Forgets where sessions are stored, for an agent that must not touch the user's.
    pub(crate) fn drop_stores(&mut self) {
        self.tables.retain(|id, _| id != "sqlite" && id != "postgres");
        if let Value::Object(bindings) = &mut self.bindings {
            bindings.retain(|_, provider| *provider != "sqlite" && *provider != "postgres");
        }
    }

    pub(crate) fn file(&self) -> Option<&Path> {
        self.files.last().map(PathBuf::as_path)
    }

    pub(crate) fn has(&self, id: &str) -> bool {
        self.tables.contains_key(id)
    }

    /// The names of the MCP servers whose tools sit behind a skill.
    pub(crate) fn mcp_skills(&self) -> impl Iterator<Item = &String> {
        let servers = self.tables.get("mcp").and_then(|mcp| mcp["servers"].as_object()).into_iter().flatten();
        servers.filter(|(_, server)| server["skill"].is_string()).map(|(name, _)| name)
    }

    /// Its own files, and those that it names and that can start programs.
    pub(crate) fn sources(&self) -> impl Iterator<Item = &Path> {
        let named = self.tables.get("mcp").and_then(|mcp| mcp["files"].as_array()).into_iter().flatten();
        self.files.iter().map(PathBuf::as_path).chain(named.filter_map(Value::as_str).map(Path::new))
    }

    /// The table of the plugin `id`, which must have passed [`Config::plan`].
    pub(crate) fn options<T: DeserializeOwned + Default>(&self, id: &str) -> Result<T, Failure> {
        let options = self.tables.get(id).map_or_else(|| Ok(T::default()), keelwork::json::read);
        options.map_err(|_| self.refuse(vec![Fault { path: id.into(), message: format!("`[{id}]` is malformed.") }]))
    }

    /// Gives `builder` every table and binding.
    pub(crate) fn apply(&self, builder: AgentBuilder) -> AgentBuilder {
        let bindings = self.bindings.as_object().into_iter().flatten();
        let bindings = bindings.filter_map(|(port, provider)| Some((port, provider.as_str()?)));
        let builder = bindings.fold(builder, |builder, (port, provider)| builder.bind(port, provider));
        self.tables.keys().fold(builder, |builder, id| self.apply_table(builder, id))
    }

    pub(crate) fn apply_table(&self, builder: AgentBuilder, id: &str) -> AgentBuilder {
        self.tables.get(id).into_iter().fold(builder, |builder, table| builder.configure(id, table.clone()))
    }

    /// Resolves a graph that this was applied to, or reports all that is wrong, by line.
    pub(crate) fn plan(&self, graph: &Graph) -> Result<Plan, Failure> {
        let mut faults = self.own_faults();
        match graph.resolve() {
            Ok(plan) if faults.is_empty() => return Ok(plan),
            Ok(_) => {}
            Err(report) => faults.extend(report.problems().iter().map(fault_of)),
        }
        Err(self.refuse(faults))
    }

    /// A report with a line for each fault, as compilers write them.
    pub(crate) fn refuse(&self, faults: Vec<Fault>) -> Failure {
        let (count, file) = (faults.len(), self.file().unwrap_or(Path::new(FILE_NAME)).display());
        let faults = &faults[..count.min(MAX_FAULTS)];
        let lines = document::lines_of(&self.text, faults.iter().map(|fault| fault.path.as_str()));
        let mut placed: Vec<_> = lines.into_iter().zip(faults).collect();
        placed.sort_by_key(|(line, _)| *line);
        let mut report = format!("the configuration has {count} problem{}:", if count == 1 { "" } else { "s" });
        for (line, fault) in placed {
            let line = line.map(|line| format!(":{line}")).unwrap_or_default();
            report += &format!("\n  {file}{line}: {}", fault.message);
        }
        Failure::usage("config.invalid", report)
    }

    /// What the graph cannot know to be wrong.
    fn own_faults(&self) -> Vec<Fault> {
        let mut malformed: Vec<_> = self.bindings.as_object().into_iter().flatten().collect();
        malformed.retain(|(_, provider)| !provider.is_string());
        let paths = malformed.into_iter().map(|(port, _)| format!("{BINDINGS}.{port}"));
        let whole = (!self.bindings.is_null() && !self.bindings.is_object()).then(|| BINDINGS.to_owned());
        let message = "`[bindings]` maps a port to a plugin's id. Write it as `session-log = \"sqlite\"`.";
        let bindings = paths.chain(whole).map(|path| Fault { path, message: message.into() });

        let grants = self.tables.get("tools").and_then(|tools| tools["grants"].as_array()).into_iter().flatten();
        let grants = grants.enumerate().filter_map(|(index, grant)| {
            let fault = input::grant_fault(grant.as_str()?)?;
            Some(Fault { path: format!("tools.grants.{index}"), message: format!("In `tools.grants`, {fault}") })
        });
        bindings.chain(grants).collect()
    }
}

/// The JSON Schema of the whole file, for the plugins of `graph`.
pub(crate) fn schema(graph: &Graph) -> Value {
    let mut schema = graph.options_schema();
    schema["title"] = FILE_NAME.into();
    schema["properties"][BINDINGS] = json!({
        "description": "For a port that several plugins provide, the id of the one to use.",
        "type": "object",
        "additionalProperties": {"type": "string"},
    });
    schema
}

fn merge(under: &mut Value, over: Value) {
    match (under, over) {
        (Value::Object(under), Value::Object(over)) => {
            over.into_iter().for_each(|(key, value)| merge(under.entry(key).or_insert(Value::Null), value));
        }
        (under, over) => *under = over,
    }
}

fn fault_of(problem: &Problem) -> Fault {
    let plugin = problem.plugins().first().map_or("", String::as_str);
    // A plugin's own refusal carries no path, but by custom it begins with the option's name in backticks.
    let named = problem.cause().split_once(": `").and_then(|(_, rest)| Some(rest.split_once('`')?.0));
    let path = match (problem.kind(), problem.port(), problem.option().or(named)) {
        (ProblemKind::InvalidBinding, Some(port), _) => format!("{BINDINGS}.{port}"),
        (_, _, Some(option)) => format!("{plugin}.{option}"),
        _ => plugin.to_owned(),
    };
    Fault { path, message: problem.to_string() }
}

/// Makes the paths in `tables` mean the same from whichever folder the command is run.
fn anchor_paths(tables: &mut Map<String, Value>, folder: &Path) {
    let anchor = |value: Option<&mut Value>| {
        let Some(Value::String(path)) = value.filter(|path| **path != "" && **path != ":memory:") else { return };
        if path.starts_with("${") {
            return;
        }
        let written = Path::new(path);
        let full = if written.starts_with("~") { crate::home::absolute(written).ok() } else { None };
        *path = full.unwrap_or_else(|| folder.join(written)).to_string_lossy().into_owned();
    };
    anchor(tables.get_mut("sqlite").and_then(|sqlite| sqlite.get_mut("path")));
    if let Some(Value::Object(mcp)) = tables.get_mut("mcp") {
        // Started in a workspace, `npx` or `python -m` would run that folder's code.
        anchor(Some(mcp.entry("cwd").or_insert_with(|| folder.to_string_lossy().into())));
        mcp.get_mut("files").and_then(Value::as_array_mut).into_iter().flatten().for_each(|file| anchor(Some(file)));
        let servers = mcp.get_mut("servers").and_then(Value::as_object_mut).into_iter().flatten();
        servers.for_each(|(_, server)| anchor(server.get_mut("cwd")));
    }
    let Some(workspace) = tables.get_mut("workspace") else { return };
    anchor(workspace.get_mut("root"));
    anchor(workspace.get_mut("home"));
    let mounts = workspace.pointer_mut("/sandbox/mounts").and_then(Value::as_array_mut);
    mounts.into_iter().flatten().for_each(|mount| anchor(mount.get_mut("path")));
}
