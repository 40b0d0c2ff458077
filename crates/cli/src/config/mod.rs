//! `keelwork.toml`: a table of options for each plugin, and `[bindings]`.

mod above;
mod document;
mod guards;
mod paths;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use keelwork::hook::Verdict;
use keelwork::plugin::{Graph, Plan, Problem, ProblemKind};
use keelwork::{AgentBuilder, Error, workspace::CONFIG_FILE};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};

pub(crate) use self::guards::Guards;
use crate::{failure::Failure, home, input};

const BINDINGS: &str = "bindings";
/// The most faults that one report lists.
const MAX_FAULTS: usize = 50;

/// A configuration that is TOML. Whether it fits the plugins is for [`Config::plan`] to say.
#[derive(Clone, Default)]
pub(crate) struct Config {
    /// The Keelwork home, where no MCP server starts unless it is told to.
    home: Option<PathBuf>,
    /// The files that it was read from. Faults are placed in the last, whose `text` this is.
    files: Vec<PathBuf>,
    text: String,
    tables: Map<String, Value>,
    bindings: Value,
    /// Tools that need approval because another configuration says so. This one may not have them, so they cannot go
    /// in `tools.ask`.
    imposed_asks: Vec<String>,
    /// The file of `--config` that the turns of this configuration begin under.
    flag: Option<PathBuf>,
    /// The `[models]` that a server has reloaded. Clones share it, so that guards are checked against what is in use.
    reloaded_models: Arc<Mutex<Option<Value>>>,
}

keelwork::port!(Config, "configuration");

/// Something wrong with the option at a dotted path.
pub(crate) struct Fault {
    pub(crate) path: String,
    pub(crate) message: String,
}

impl Config {
    /// The defaults, for a command whose home is `home`.
    pub(crate) fn new(home: &Path) -> Self {
        Self { home: Some(home.to_owned()), ..Self::default() }
    }

    /// Reads `file`, whose path is absolute.
    pub(crate) fn read(file: PathBuf, home: &Path) -> Result<Self, Failure> {
        let text = input::text_file(&file)?;
        Self::new(home).overlaid(file, text)
    }

    /// This with `text`, from `file`, merged over it. Tables merge, guards add up, and any other value replaces.
    pub(crate) fn overlaid(mut self, file: PathBuf, text: String) -> Result<Self, Failure> {
        let mut tables = document::parse(&text).map_err(|(line, cause)| {
            Failure::usage("config.invalid", format!("{}:{line}: {cause}; correct the TOML there", file.display()))
        })?;
        let guards = self.restrictions()?;
        paths::anchor_all(&mut tables, file.parent().unwrap_or(&file), self.home.as_deref());
        tables.remove(BINDINGS).into_iter().for_each(|bindings| merge(&mut self.bindings, bindings));
        tables.into_iter().for_each(|(id, table)| merge(self.tables.entry(id).or_insert(Value::Null), table));
        if self.has("postgres") {
            self.tables.remove("sqlite");
        }
        self.tighten(&guards);
        self.files.push(file);
        Ok(Self { text, ..self })
    }

    /// Makes this the configuration of `--config`. It replaces the `usual` one, but for that one's guards.
    pub(crate) fn replace(&mut self, usual: &Self, workspace: Option<&Path>) -> Result<(), Failure> {
        self.impose(usual.restrictions()?);
        let is_in_reach = |file: &&Path| file.is_file() && workspace.is_some_and(|root| home::holds(root, file));
        let sources = self.sources().chain(usual.sources()).filter(is_in_reach).map(Path::to_owned).collect();
        self.impose(Guards::protecting(sources));
        self.flag = self.file().map(Path::to_owned);
        Ok(())
    }

    /// What a turn that begins now must keep.
    pub(crate) fn guards(&self) -> Result<Guards, Failure> {
        let mut guards = self.restrictions()?;
        guards.add_asks(&self.imposed_asks);
        if let Some(file) = &self.flag {
            guards.pin(file.clone(), &self.document());
        }
        Ok(guards)
    }

    /// Makes this fit to continue a turn that began with `guards`. Unless the user `chose` the model or the
    /// configuration anew, that turn's conversation must still go where it went.
    pub(crate) fn adopt(&mut self, guards: &Guards, chose: bool) -> Result<(), Error> {
        if !chose {
            guards.check_destinations(&self.document())?;
        }
        self.flag = self.flag.take().or_else(|| guards.config.clone());
        self.impose(guards.clone());
        Ok(())
    }

    /// Refuses a turn that began with `guards`, unless this configuration is as strict as it stands.
    pub(crate) fn require(&self, guards: &Guards) -> Result<(), Error> {
        guards.check_destinations(&self.document())?;
        let mut document = self.document();
        let mut own_asks = Guards::default();
        own_asks.add_asks(&self.imposed_asks);
        own_asks.impose_on(&mut document);
        guards.impose_on(&mut document).first().map_or(Ok(()), |lacking| Err(guards.refusal(lacking)))
    }

    fn restrictions(&self) -> Result<Guards, Failure> {
        Guards::restrictions(&self.document())
            .map_err(|path| self.refuse(vec![Fault { message: format!("`{path}` is malformed."), path }]))
    }

    fn impose(&mut self, mut guards: Guards) {
        self.imposed_asks.extend(guards.take_asks());
        self.tighten(&guards);
    }

    fn tighten(&mut self, guards: &Guards) {
        let mut document = self.document();
        guards.impose_on(&mut document);
        if let Value::Object(tables) = document {
            self.tables = tables;
        }
    }

    fn document(&self) -> Value {
        let mut tables = self.tables.clone();
        if let Some(models) = self.reloaded_models.lock().clone() {
            tables.insert("models".into(), models);
        }
        tables.into()
    }

    /// Refuses the models of `newer` if they would send the turns and tasks that began under `--config` elsewhere.
    pub(crate) fn check_reload(&self, newer: &Self) -> Result<(), Failure> {
        self.guards()?.check_destinations(&newer.document()).map_err(|_| {
            let message = "with --config, a reload cannot change an endpoint's URL or the code, fast or fallback \
                           model, because turns and tasks must keep their original ones; restart the server";
            Failure::usage("config.invalid", message)
        })
    }

    /// Records that the models of `newer` are now in use.
    pub(crate) fn note_reload(&self, newer: &Self) {
        *self.reloaded_models.lock() = Some(newer.tables.get("models").cloned().unwrap_or_else(|| json!({})));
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

    pub(crate) fn has_file_in(&self, folder: &Path) -> bool {
        self.files.iter().filter_map(|file| file.parent()).any(|parent| home::holds(folder, parent))
    }

    pub(crate) fn has(&self, id: &str) -> bool {
        self.tables.contains_key(id)
    }

    /// Sets the `option` of the plugin `mcp` to `folder`, unless the configuration names another.
    pub(crate) fn default_mcp_folder(&mut self, option: &str, folder: &Path) {
        if let Some(Value::Object(mcp)) = self.tables.get_mut("mcp") {
            mcp.entry(option).or_insert_with(|| folder.to_string_lossy().into());
        }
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

    /// Gives `builder` the guards that no table holds, and this configuration as a port, for [`Store`](crate::store::Store).
    pub(crate) fn apply_guards(&self, builder: AgentBuilder) -> AgentBuilder {
        let builder = builder.provide("configuration", Arc::new(self.clone()));
        let asks = self.imposed_asks.clone();
        if asks.is_empty() {
            return builder;
        }
        builder.policy(move |call| {
            let is_listed = asks.iter().any(|name| **name == *call.tool);
            let ask = || Verdict::Ask("the configuration asks for approval of this tool".into());
            std::future::ready(Ok(if is_listed { ask() } else { Verdict::Allow }))
        })
    }

    /// Resolves a graph that this was applied to, or reports all that is wrong, by line.
    pub(crate) fn plan(&self, graph: &Graph) -> Result<Plan, Failure> {
        let is_absent = |table: &&str| !cfg!(feature = "full") && self.has(table);
        if let Some(table) = ["postgres", "server"].into_iter().find(is_absent) {
            let message = format!("this build lacks `[{table}]`; build it again without --no-default-features");
            return Err(self.refuse(vec![Fault { path: table.into(), message }]));
        }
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
        let count = faults.len();
        let file = self.file().unwrap_or(Path::new(CONFIG_FILE)).display();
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
    schema["title"] = CONFIG_FILE.into();
    schema["properties"][BINDINGS] = json!({
        "description": "Chooses which plugin to use, by id, when several plugins provide the same port.",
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
