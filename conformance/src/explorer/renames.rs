//! The tools that a deploy renames between two processes of a run.

use std::collections::BTreeMap;

use keelwork_core::message::{AssistantMessage, Part};
use keelwork_core::tool::Tool;

/// The new name for each old one.
#[derive(Clone, Debug, Default)]
pub(super) struct Renames(BTreeMap<String, String>);

impl Renames {
    pub(super) fn insert(&mut self, old: String, new: String) {
        self.0.insert(old, new);
    }

    pub(super) fn old_names(&self) -> impl Iterator<Item = &String> {
        self.0.keys()
    }

    /// What the tool `name` is called after the deploy.
    pub(super) fn new_name<'a>(&'a self, name: &'a str) -> &'a str {
        self.0.get(name).map_or(name, String::as_str)
    }

    pub(super) fn rename_tool(&self, tool: Tool) -> Tool {
        match self.0.get(tool.definition().name()) {
            Some(new) => tool.renamed(new),
            None => tool,
        }
    }

    /// A real model calls the tools that it is offered, whereas a script knows only their old names.
    pub(super) fn rename_calls(&self, mut reply: AssistantMessage) -> AssistantMessage {
        let rename = |mut part: Part| {
            if let Part::ToolCall(call) = &mut part {
                call.name = self.new_name(&call.name).into();
            }
            part
        };
        reply.parts = reply.parts.iter().cloned().map(rename).collect();
        reply
    }
}
