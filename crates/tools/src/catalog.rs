//! The tools by name, each checked and with its schema compiled.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use keelwork_core::tool::{Tool, ToolSource};
use keelwork_core::{Error, Result};
use keelwork_support::{schema::Validator, spelling::closest};
use parking_lot::Mutex;
use serde_json::Value;

use crate::{search, skills::Skills};

#[derive(Debug)]
pub(crate) struct Registered {
    pub(crate) tool: Tool,
    validator: Validator,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Catalog {
    tools: Vec<Arc<Registered>>,
    by_name: HashMap<String, usize>,
    /// The places in `tools` of those that came from a source and are in no skill.
    searchable: BTreeSet<usize>,
    /// Whether it has the tool that searches them.
    pub(crate) has_search: bool,
}

impl Registered {
    fn new(tool: Tool) -> Result<Self, String> {
        let (name, schema) = (tool.definition().name(), tool.definition().parameters());
        if !is_acceptable(name) {
            return Err(
                "providers refuse this name; use 1 to 64 letters, digits, `_`, `-` or `.`, starting with a letter or \
                 `_`"
                .into(),
            );
        }
        if schema["type"] != "object" || ["anyOf", "oneOf", "allOf"].iter().any(|key| schema.get(key).is_some()) {
            return Err(
                "providers take only an object as arguments; use a struct with named fields, or `struct NoArgs {}`"
                    .into(),
            );
        }
        let validator = Validator::new(schema).map_err(|error| error.message().to_owned())?;
        Ok(Self { tool, validator })
    }

    /// What a model meant by `arguments`, if they do not fit the schema but the meaning is certain.
    pub(crate) fn repair(&self, arguments: &Value) -> Option<Arc<Value>> {
        self.validator.repair(arguments).map(Arc::new)
    }

    /// What is wrong with `arguments`, in words for the model.
    pub(crate) fn fault_in(&self, arguments: &Value) -> Option<String> {
        if !arguments.is_object() {
            let cause = arguments.as_str().and_then(|text| serde_json::from_str::<Value>(text).err());
            return Some(
                cause.map_or("they are not a JSON object".into(), |cause| format!("they are not JSON: {cause}")),
            );
        }
        let violations: Vec<_> = self.validator.violations(arguments).iter().map(ToString::to_string).collect();
        if !violations.is_empty() {
            return Some(violations.join("; "));
        }
        // A type's `Deserialize` is the host's code.
        let read = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| self.tool.accepts(arguments)));
        read.unwrap_or_else(|_| Err("they could not be read".into())).err()
    }
}

/// Whether providers take a tool of this name.
fn is_acceptable(name: &str) -> bool {
    let allowed = |byte: u8| byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'-' | b'.');
    name.len() <= 64 && name.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_') && name.bytes().all(allowed)
}

impl Catalog {
    /// Adds those of `tools` that are sound, and says what is wrong with each of the others.
    pub(crate) fn extend(&mut self, tools: Vec<Tool>, skills: &Skills) -> Vec<String> {
        let add = |tool: Tool| {
            let name = tool.definition().name().to_owned();
            let lost_skill = tool.rules().skill.clone().filter(|skill| skills.get(skill).is_none());
            let taken = tool.names().find(|name| self.by_name.contains_key(*name)).map(str::to_owned);
            let cause = match (Registered::new(tool), lost_skill) {
                (Err(cause), _) => cause,
                _ if self.by_name.contains_key(&name) => {
                    "two tools have this name, as a current or a former name; rename or remove one".into()
                }
                _ if let Some(former) = taken => format!("its former name `{former}` belongs to another tool"),
                (_, Some(skill)) => format!("there is no skill `{skill}` to load it with; add the skill"),
                (Ok(registered), None) => {
                    self.by_name.extend(registered.tool.names().map(|name| (name.to_owned(), self.tools.len())));
                    self.tools.push(Arc::new(registered));
                    return None;
                }
            };
            Some(format!("tool {name:?}: {cause}"))
        };
        tools.into_iter().filter_map(add).collect()
    }

    /// Adds what `lists` of sources hold. Those are not the host's to mend, so a fault is only logged.
    ///
    /// With over `search_above` such tools, it also adds the tool that searches them.
    pub(crate) fn extend_from_sources(&mut self, lists: &[Arc<[Tool]>], skills: &Skills, search_above: usize) {
        let first = self.tools.len();
        for fault in self.extend(lists.iter().flat_map(|list| list.iter().cloned()).collect(), skills) {
            tracing::warn!(fault, "ignoring an invalid tool from a tool source");
        }
        self.searchable
            .extend((first..self.tools.len()).filter(|place| self.tools[*place].tool.rules().skill.is_none()));
        if self.searchable.len() > search_above {
            self.set_search(skills);
        }
    }

    /// Adds the search tool, or renews it. If another tool has its name there is none, and all tools are offered.
    fn set_search(&mut self, skills: &Skills) {
        let tool =
            search::tool(self.searchable.iter().map(|place| self.tools[*place].tool.definition().clone()).collect());
        match self.by_name.get(tool.definition().name()).filter(|_| self.has_search) {
            Some(place) => Registered::new(tool).into_iter().for_each(|it| self.tools[*place] = Arc::new(it)),
            None => self.has_search = self.extend(vec![tool], skills).is_empty(),
        }
    }

    pub(crate) fn is_searchable(&self, name: &str) -> bool {
        self.by_name.get(name).is_some_and(|place| self.searchable.contains(place))
    }

    /// The tool that has this name, or formerly had it.
    pub(crate) fn get(&self, name: &str) -> Option<&Registered> {
        self.by_name.get(name).map(|index| &*self.tools[*index])
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &Tool> {
        self.tools.iter().map(|registered| &registered.tool)
    }
}

/// `tool.invalid`, if there are any `faults`.
pub(crate) fn report(faults: Vec<String>) -> Result<()> {
    if faults.is_empty() { Ok(()) } else { Err(Error::new("tool.invalid", faults.join("\n"))) }
}

/// The fixed tools, followed by whatever the sources offer now.
pub(crate) struct LiveCatalog {
    fixed: Arc<Catalog>,
    sources: Vec<Arc<dyn ToolSource>>,
    search_above: usize,
    latest: Mutex<Stock>,
}

/// What the sources last gave, and the catalog made of it.
struct Stock {
    lists: Vec<Arc<[Tool]>>,
    catalog: Arc<Catalog>,
}

impl LiveCatalog {
    pub(crate) fn new(fixed: Catalog, sources: Vec<Arc<dyn ToolSource>>, search_above: usize) -> Self {
        let fixed = Arc::new(fixed);
        Self { latest: Mutex::new(Stock { lists: Vec::new(), catalog: fixed.clone() }), fixed, sources, search_above }
    }

    /// Says which `names`, the value of `option`, can be no tool's. A misspelt one would leave a tool unguarded or unused.
    pub(crate) fn faults_in(&self, option: &str, names: &[String], skills: &Skills) -> Vec<String> {
        let (catalog, mut faults) = (self.current(skills), Vec::new());
        for name in names.iter().filter(|name| catalog.get(name).is_none()) {
            let meant = closest(name, catalog.iter().map(|tool| tool.definition().name()));
            let remedy = meant.map_or("remove it".into(), |meant| format!("did you mean `{meant}`?"));
            let fault = format!("option `{option}`: there is no tool {name:?}; {remedy}");
            if is_acceptable(name) && self.sources.iter().any(|source| source.may_offer(name)) {
                // Its source may be down for now.
                tracing::warn!(fault, "an option names a tool that no tool source offers at the moment");
            } else {
                faults.push(fault);
            }
        }
        faults
    }

    pub(crate) fn current(&self, skills: &Skills) -> Arc<Catalog> {
        if self.sources.is_empty() {
            return self.fixed.clone();
        }
        let (lists, mut latest): (Vec<_>, _) = (self.sources.iter().map(|it| it.tools()).collect(), self.latest.lock());
        if lists.len() != latest.lists.len()
            || lists.iter().zip(&latest.lists).any(|(now, then)| !Arc::ptr_eq(now, then))
        {
            let mut catalog = Catalog::clone(&self.fixed);
            catalog.extend_from_sources(&lists, skills, self.search_above);
            *latest = Stock { lists, catalog: Arc::new(catalog) };
        }
        latest.catalog.clone()
    }
}
