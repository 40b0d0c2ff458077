//! Skills: instructions and tools that cost one line of the prompt until they are needed.

use std::{fmt, sync::Arc};

use async_trait::async_trait;

use crate::Result;

/// Instructions that a model loads by name, which also enables the tools that are [in it](super::Tool::in_skill).
/// Loading one never grants a permission. As a port it is a list.
///
/// A session's loaded skills only grow, in order, and are rebuilt from its `skills.loaded` events. Loading one again
/// gives its instructions again. Its tools are offered from the next step. A skill with no description is loaded only
/// by a message that begins with `/NAME`, and never by a message that a model wrote.
#[derive(Clone)]
#[non_exhaustive]
pub struct Skill {
    /// What the model loads it by.
    pub name: Arc<str>,
    /// When to load it. This is its line in the prompt.
    pub description: Arc<str>,
    /// What the model reads once it has loaded it.
    pub instructions: Arc<str>,
    /// Whether it is loaded in every session, unasked.
    pub always_on: bool,
    /// Its other files.
    pub references: Option<Arc<dyn SkillReferences>>,
}

crate::port!(Skill, "skill");

impl Skill {
    /// The name of the tool by which a model loads a skill.
    pub const LOAD_TOOL: &str = "load_skill";
    /// The kind of the event that records a load.
    pub const LOADED_EVENT: &str = "skills.loaded";

    /// A skill with no references, which is loaded when the model asks.
    pub fn new(name: impl Into<Arc<str>>, description: impl Into<Arc<str>>, instructions: impl Into<Arc<str>>) -> Self {
        Self {
            name: name.into(),
            description: description.into(),
            instructions: instructions.into(),
            always_on: false,
            references: None,
        }
    }

    /// It is loaded in every session, unasked.
    #[must_use]
    pub fn always_on(mut self) -> Self {
        self.always_on = true;
        self
    }

    /// Gives it files that the model may read.
    #[must_use]
    pub fn with_references(mut self, references: impl SkillReferences) -> Self {
        self.references = Some(Arc::new(references));
        self
    }
}

impl fmt::Debug for Skill {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Skill").field("name", &self.name).field("always_on", &self.always_on).finish_non_exhaustive()
    }
}

/// A skill's other files. A map from path to text is one.
#[async_trait]
pub trait SkillReferences: Send + Sync + 'static {
    /// Their paths, in a stable order.
    fn paths(&self) -> Vec<String>;

    /// The text at one of those paths.
    async fn read(&self, path: &str) -> Result<String>;
}

#[async_trait]
impl SkillReferences for std::collections::BTreeMap<String, String> {
    fn paths(&self) -> Vec<String> {
        self.keys().cloned().collect()
    }

    async fn read(&self, path: &str) -> Result<String> {
        let missing = || crate::Error::new("skill.no_reference", format!("the skill has no reference {path:?}"));
        self.get(path).cloned().ok_or_else(missing)
    }
}
