//! The settings that only restrict. No file undoes another's, and a turn keeps them for whoever continues it.

use std::{collections::BTreeMap, path::PathBuf};

use keelwork::{Error, json};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

/// How two values of a setting combine into the stricter.
#[derive(Clone, Copy)]
enum Rule {
    /// A list of what is forbidden: the entries of both.
    Denylist,
    /// A list of what is allowed, which is empty unless set: the entries that both have.
    Allowlist,
    /// The same, but while it is not set, everything is allowed.
    OptionalAllowlist,
    /// The lower number.
    Cap,
    /// `strict` wins.
    Switch { strict: bool, default: bool },
}

const ASK: &str = "/tools/ask";
const PROTECT: &str = "/workspace/protect";

/// What adds up across files, by JSON pointer. `*` stands for each entry of a table.
const RESTRICTIONS: [(&str, Rule); 8] = [
    ("/workspace/hide", Rule::Denylist),
    (PROTECT, Rule::Denylist),
    (ASK, Rule::Denylist),
    ("/mcp/servers/*/disabled_tools", Rule::Denylist),
    ("/mcp/servers/*/enabled_tools", Rule::OptionalAllowlist),
    ("/budget/max_cost_usd", Rule::Cap),
    ("/budget/max_seconds", Rule::Cap),
    ("/budget/owner_max_cost_usd", Rule::Cap),
];

/// What a file may open up. A turn that began under `--config` gets no more of these when it goes on without it.
const PERMISSIONS: [(&str, Rule); 10] = [
    ("/workspace/show", Rule::Allowlist),
    ("/workspace/pass_env", Rule::Allowlist),
    ("/workspace/sandbox/enabled", Rule::Switch { strict: true, default: true }),
    ("/workspace/sandbox/network", Rule::Switch { strict: false, default: false }),
    ("/workspace/sandbox/writable_git", Rule::Switch { strict: false, default: false }),
    ("/workspace/sandbox/enclosing_repository", Rule::Switch { strict: false, default: true }),
    ("/workspace/sandbox/protect_uncopied", Rule::Switch { strict: true, default: true }),
    ("/workspace/sandbox/mounts", Rule::Allowlist),
    ("/tools/allow_after_untrusted", Rule::Allowlist),
    ("/web/allow_hosts", Rule::Allowlist),
];

/// What decides who is sent the conversation, besides the model that is stored with the turn.
const DESTINATIONS: [&str; 5] = [
    "/agents/*/model",
    "/models/endpoints/*/url",
    "/models/code_model",
    "/models/fast_model",
    "/models/fallback_model",
];

/// The guards of a configuration. Its JSON is stored with turns and tasks.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Guards {
    /// The value of each, by its JSON pointer in the configuration.
    settings: BTreeMap<String, Value>,
    /// The file that `--config` named.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) config: Option<PathBuf>,
    /// With such a file, the digest of each setting that says where the conversation goes. A URL may hold a key.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    destinations: BTreeMap<String, String>,
}

impl Guards {
    /// The restrictions in `tables`, or the dotted path of one that is malformed.
    pub(super) fn restrictions(tables: &Value) -> Result<Self, String> {
        let mut guards = Self::default();
        for (pattern, rule) in RESTRICTIONS {
            for pointer in pointers(pattern, tables) {
                let Some(value) = tables.pointer(&pointer) else { continue };
                if !(if matches!(rule, Rule::Cap) { value.is_number() } else { value.is_array() }) {
                    return Err(dotted(&pointer));
                }
                guards.settings.insert(pointer, value.clone());
            }
        }
        Ok(guards)
    }

    /// A guard that keeps tools from writing `files`.
    pub(super) fn protecting(files: Vec<PathBuf>) -> Self {
        Self { settings: [(PROTECT.to_owned(), json!(files))].into(), ..Self::default() }
    }

    /// Adds what a turn would lose if it went on without `config`, whose content is `tables`.
    pub(super) fn pin(&mut self, config: PathBuf, tables: &Value) {
        for (pointer, rule) in PERMISSIONS {
            let default = if let Rule::Switch { default, .. } = rule { json!(default) } else { json!([]) };
            self.settings.insert(pointer.into(), tables.pointer(pointer).cloned().unwrap_or(default));
        }
        for pointer in DESTINATIONS.iter().flat_map(|pattern| pointers(pattern, tables)) {
            self.destinations.insert(pointer.clone(), digest_at(tables, &pointer));
        }
        self.config = Some(config);
    }

    pub(crate) fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// Takes out the names under `tools.ask`.
    pub(super) fn take_asks(&mut self) -> Vec<String> {
        self.settings.remove(ASK).and_then(|names| json::read(&names).ok()).unwrap_or_default()
    }

    pub(super) fn add_asks(&mut self, names: &[String]) {
        if !names.is_empty() {
            let all = Rule::Denylist.tightened(self.settings.get(ASK), &json!(names));
            self.settings.extend(all.map(|all| (ASK.to_owned(), all)));
        }
    }

    /// Makes `tables` at least as strict as these guards, and gives the dotted path of each setting that it changed.
    pub(super) fn impose_on(&self, tables: &mut Value) -> Vec<String> {
        let mut changed = Vec::new();
        for (pointer, guard) in self.settings.iter().filter(|(pointer, _)| applies(pointer, tables)).collect::<Vec<_>>()
        {
            let stricter = rule_at(pointer).and_then(|rule| rule.tightened(tables.pointer(pointer), guard));
            if let Some((stricter, place)) = stricter.and_then(|value| Some((value, place_at(tables, pointer)?))) {
                *place = stricter;
                changed.push(dotted(pointer));
            }
        }
        changed
    }

    /// Refuses `tables` if they would send the conversation anywhere else than these guards' configuration did.
    pub(super) fn check_destinations(&self, tables: &Value) -> Result<(), Error> {
        let differing = self.destinations.iter().find(|(pointer, digest)| digest_at(tables, pointer) != **digest);
        differing.map_or(Ok(()), |(pointer, _)| Err(self.refusal(&dotted(pointer))))
    }

    /// Why a turn with these guards cannot go on under a configuration whose `setting` differs.
    pub(super) fn refusal(&self, setting: &str) -> Error {
        let flag = self.config.as_ref().map(|file| format!(" --config {}", file.display())).unwrap_or_default();
        let message = format!(
            "`{setting}` in this configuration differs from the value that the turn started with; \
             continue it with `keelwork resume{flag}`"
        );
        Error::new("turn.other_guards", message)
    }
}

impl Rule {
    /// The value that is as strict as both, unless `current` already is. A malformed one is left to be reported.
    fn tightened(self, current: Option<&Value>, guard: &Value) -> Option<Value> {
        let stricter = match (self, current) {
            (Self::Denylist, _) => {
                let mut entries = current.map_or(Some(Vec::new()), |list| list.as_array().cloned())?;
                let missing: Vec<_> = guard.as_array()?.iter().filter(|it| !entries.contains(it)).cloned().collect();
                entries.extend(missing);
                Some(entries).filter(|entries| !entries.is_empty())?.into()
            }
            (Self::Allowlist | Self::OptionalAllowlist, Some(current)) => {
                let allowed = guard.as_array()?;
                current.as_array()?.iter().filter(|entry| allowed.contains(entry)).cloned().collect()
            }
            (Self::Allowlist, None) => return None,
            (Self::Cap, Some(current)) if current.as_f64()? <= guard.as_f64()? => return None,
            (Self::Cap | Self::OptionalAllowlist, _) => guard.clone(),
            (Self::Switch { strict, default }, _) => {
                let is_strict = current.map_or(Some(default), Value::as_bool)? == strict;
                (*guard == strict && !is_strict).then_some(strict)?.into()
            }
        };
        (current != Some(&stricter)).then_some(stricter)
    }
}

fn rule_at(pointer: &str) -> Option<Rule> {
    let fits = |pattern: &str| match pattern.split_once('*') {
        Some((start, end)) => pointer.starts_with(start) && pointer.ends_with(end),
        None => pointer == pattern,
    };
    RESTRICTIONS.iter().chain(&PERMISSIONS).find(|(pattern, _)| fits(pattern)).map(|(_, rule)| *rule)
}

/// A guard on an MCP server means nothing to a configuration that cannot have that server.
fn applies(pointer: &str, tables: &Value) -> bool {
    let server = pointer.rsplit_once('/').map(|(table, _)| table).filter(|table| table.starts_with("/mcp/"));
    server.is_none_or(|server| tables.pointer(server).or(tables.pointer("/mcp/files/0")).is_some())
}

/// The pointers that `pattern` stands for in `tables`.
fn pointers(pattern: &str, tables: &Value) -> Vec<String> {
    let Some((table, setting)) = pattern.split_once("/*") else { return vec![pattern.to_owned()] };
    let names = tables.pointer(table).and_then(Value::as_object).into_iter().flat_map(|entries| entries.keys());
    names.map(|name| format!("{table}/{}{setting}", name.replace('~', "~0").replace('/', "~1"))).collect()
}

/// The place of a setting, with the tables above it made if need be.
fn place_at<'a>(tables: &'a mut Value, pointer: &str) -> Option<&'a mut Value> {
    keys(pointer).try_fold(tables, |table, key| Some(table.as_object_mut()?.entry(key).or_insert_with(|| json!({}))))
}

fn digest_at(tables: &Value, pointer: &str) -> String {
    json::digest(tables.pointer(pointer).cloned().unwrap_or_default()).to_string()
}

fn dotted(pointer: &str) -> String {
    keys(pointer).collect::<Vec<_>>().join(".")
}

fn keys(pointer: &str) -> impl Iterator<Item = String> {
    pointer.split('/').skip(1).map(|key| key.replace("~1", "/").replace("~0", "~"))
}
