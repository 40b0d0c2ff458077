//! The plugin and its options.

use std::sync::Arc;

use keelwork_core::hook::{Policy, PromptSection};
use keelwork_core::plugin::{Manifest, Plugin, Wiring};
use keelwork_core::{Result, async_trait, log::SessionLog, tool::Tool};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Notebook, tools};

/// The options of the plugin `notes`.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct NotesOptions {
    /// The maximum number of notes per owner. Further notes are refused; old ones are never dropped to make room.
    #[schemars(range(min = 1))]
    pub max_notes: usize,
    /// The maximum number of characters in a note.
    #[schemars(range(min = 1))]
    pub max_chars: usize,
}

impl Default for NotesOptions {
    fn default() -> Self {
        Self { max_notes: 50, max_chars: 300 }
    }
}

/// The plugin `notes`: gives the model `remember` and `forget`, shows it the owner's notes, and provides [`Notebook`].
///
/// Notes are in the system prompt, fenced as data, each with its id and the session that it came from. So whoever may
/// read a session's feed can read them. A change takes effect when a turn next begins or resumes, and costs each
/// session one miss of the provider's cache.
///
/// After untrusted content, `remember` needs approval even if a policy or `tools.allow_after_untrusted` exempts it.
/// Otherwise one web page could plant a note in every later session. Known secrets are redacted from a note, and
/// guardrails check it as a call's arguments. A call that runs again after a crash changes nothing more. Removing a
/// session leaves its notes.
#[derive(Clone, Debug, Default)]
pub struct Notes {
    options: NotesOptions,
}

impl Notes {
    /// The plugin with its default options.
    pub fn new() -> Self {
        Self::default()
    }

    /// The plugin with these options, which the configuration may still change.
    pub fn with_options(options: NotesOptions) -> Self {
        Self { options }
    }
}

#[async_trait]
impl Plugin for Notes {
    type Options = NotesOptions;

    fn manifest(&self) -> Manifest {
        keelwork_core::manifest!("notes")
            .requires::<dyn SessionLog>()
            .provides::<Notebook>()
            .contributes::<Tool>()
            .contributes::<dyn Policy>()
            .contributes::<dyn PromptSection>()
    }

    fn defaults(&self) -> NotesOptions {
        self.options.clone()
    }

    async fn activate(&self, options: NotesOptions, wiring: &mut Wiring) -> Result<()> {
        let notebook = Notebook::new(wiring.require()?, options);
        wiring.contribute(Arc::new(tools::remember(notebook.clone())))?;
        wiring.contribute(Arc::new(tools::forget(notebook.clone())))?;
        wiring.contribute::<dyn Policy>(Arc::new(tools::policy))?;
        wiring.contribute::<dyn PromptSection>(Arc::new(notebook.clone()))?;
        wiring.provide(Arc::new(notebook))
    }
}
