//! The tools by name, each checked and with its schema compiled.

use std::{collections::HashMap, sync::Arc};

use keelwork_core::schema::{Validator, closest};
use keelwork_core::{Error, Result, tool::Tool};
use serde_json::Value;

#[derive(Debug)]
pub(crate) struct Registered {
    pub(crate) tool: Tool,
    validator: Validator,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Catalog {
    tools: Vec<Arc<Registered>>,
    by_name: HashMap<String, usize>,
}

impl Registered {
    fn new(tool: Tool) -> Result<Self, String> {
        let (name, schema) = (tool.definition().name(), tool.definition().parameters());
        let allowed = |byte: u8| byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'-');
        if name.len() > 64
            || !name.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
            || !name.bytes().all(allowed)
        {
            return Err(
                "providers refuse this name; use 1 to 64 letters, digits, `_` or `-`, from a letter or `_`".into()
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

impl Catalog {
    /// Adds `tools`, or reports together all that is wrong with them and with the names in `ask`.
    pub(crate) fn with(mut self, tools: impl IntoIterator<Item = Tool>, ask: &[String]) -> Result<Self> {
        let mut faults = Vec::new();
        for tool in tools {
            let name = tool.definition().name().to_owned();
            match Registered::new(tool) {
                Err(cause) => faults.push(format!("tool {name:?}: {cause}")),
                Ok(_) if self.by_name.contains_key(&name) => {
                    faults.push(format!("tool {name:?}: two tools have this name; rename or remove one"));
                }
                Ok(registered) => {
                    self.by_name.insert(name, self.tools.len());
                    self.tools.push(Arc::new(registered));
                }
            }
        }
        // A misspelt name here would leave a tool unguarded.
        for name in ask.iter().filter(|name| !self.by_name.contains_key(*name)) {
            let meant = closest(name, self.iter().map(|tool| tool.definition().name()));
            let remedy = meant.map_or("remove it".into(), |meant| format!("did you mean `{meant}`?"));
            faults.push(format!("option `tools.ask`: there is no tool {name:?}; {remedy}"));
        }
        if faults.is_empty() { Ok(self) } else { Err(Error::new("tool.invalid", faults.join("\n"))) }
    }

    pub(crate) fn get(&self, name: &str) -> Option<&Registered> {
        self.by_name.get(name).map(|index| &*self.tools[*index])
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &Tool> {
        self.tools.iter().map(|registered| &registered.tool)
    }
}
