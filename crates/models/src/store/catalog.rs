//! Facts about models.

use std::{collections::BTreeMap, path::Path, sync::Arc};

use keelwork_core::{Result, async_trait, model::Effort, port};
use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::file::{Document, JsonFile};

/// A kind of input.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Modality {
    /// Text.
    Text,
    /// Images.
    Image,
}

impl Modality {
    /// The modalities of a model that takes text, and perhaps `images`.
    pub(crate) fn all(images: bool) -> Vec<Self> {
        if images { vec![Self::Text, Self::Image] } else { vec![Self::Text] }
    }
}

/// What is known of a model. `None` means unknown.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct ModelInfo {
    /// The context window, in tokens.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub context_window: Option<u32>,
    /// The most tokens that it can write in one reply.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_output_tokens: Option<u32>,
    /// What it takes as input. If that is unknown, images are sent.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub modalities: Option<Vec<Modality>>,
    /// Whether it takes PDFs. The default is true for a model that takes images, unless its server has no way to send one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub takes_pdfs: Option<bool>,
    /// Whether it takes audio, which only `gemini` and `openai-chat` can carry. The default is true for Gemini, and for a
    /// model whose modalities are unknown.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub takes_audio: Option<bool>,
    /// The supported reasoning efforts. Any other is rounded to the nearest. If empty, no effort is sent.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub efforts: Option<Vec<Effort>>,
    /// Whether it takes a temperature. If not, none is sent.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub takes_temperature: Option<bool>,
    /// Whether it can be forced to call a tool. If not, the prompt asks it to.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub takes_forced_tool_choice: Option<bool>,
    /// Whether its reasoning is valid only while the system prompt, the tools and the earlier messages stay the same.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub binds_reasoning: Option<bool>,
}

impl ModelInfo {
    /// A model of which only the context window is known.
    pub fn with_context_window(tokens: u32) -> Self {
        Self { context_window: Some(tokens), ..Self::default() }
    }

    /// These facts, with `other` filling the gaps.
    pub(crate) fn or(self, other: Option<&Self>) -> Self {
        let Some(other) = other else { return self };
        Self {
            context_window: self.context_window.or(other.context_window),
            max_output_tokens: self.max_output_tokens.or(other.max_output_tokens),
            modalities: self.modalities.or_else(|| other.modalities.clone()),
            takes_pdfs: self.takes_pdfs.or(other.takes_pdfs),
            takes_audio: self.takes_audio.or(other.takes_audio),
            efforts: self.efforts.or_else(|| other.efforts.clone()),
            takes_temperature: self.takes_temperature.or(other.takes_temperature),
            takes_forced_tool_choice: self.takes_forced_tool_choice.or(other.takes_forced_tool_choice),
            binds_reasoning: self.binds_reasoning.or(other.binds_reasoning),
        }
    }
}

type Entries = BTreeMap<String, ModelInfo>;

impl Document for Entries {}

/// Keeps a [`ModelInfo`] for each `provider:id`.
///
/// # What an implementer promises
///
/// A write is atomic, is seen at once through every handle, and loses no entry that it does not name.
#[async_trait]
pub trait ModelCatalog: Send + Sync + 'static {
    /// Every entry, by `provider:id`.
    async fn all(&self) -> Result<BTreeMap<String, ModelInfo>>;

    /// Stores `entries`, each in place of any other of its name.
    async fn put(&self, entries: BTreeMap<String, ModelInfo>) -> Result<()>;
}

port!(dyn ModelCatalog, "model-catalog");

/// A catalog that ends with the process. Clones share it. It is also the plugin `memory-catalog`.
#[derive(Clone, Debug, Default)]
pub struct MemoryCatalog(Arc<Mutex<Entries>>);

impl MemoryCatalog {
    /// An empty catalog.
    pub fn new() -> Self {
        Self::default()
    }
}

#[async_trait]
impl ModelCatalog for MemoryCatalog {
    async fn all(&self) -> Result<Entries> {
        Ok(self.0.lock().clone())
    }

    async fn put(&self, entries: Entries) -> Result<()> {
        self.0.lock().extend(entries);
        Ok(())
    }
}

/// A catalog in `models.json`. It is also the plugin `file-catalog`.
#[derive(Clone, Debug)]
pub struct FileCatalog(JsonFile);

impl FileCatalog {
    /// The catalog in the folder `home`. Nothing is created until the first write.
    pub fn new(home: impl AsRef<Path>) -> Self {
        Self(JsonFile::new(home.as_ref().join("models.json")))
    }
}

#[async_trait]
impl ModelCatalog for FileCatalog {
    async fn all(&self) -> Result<Entries> {
        self.0.read().await
    }

    async fn put(&self, entries: Entries) -> Result<()> {
        let change = |stored: &mut Entries| {
            stored.extend(entries);
            true
        };
        self.0.update(change).await.map(drop)
    }
}
