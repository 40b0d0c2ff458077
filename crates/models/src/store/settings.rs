//! Preferences that can change while an agent runs.

use std::{path::Path, sync::Arc};

use keelwork_core::{Error, Result, async_trait, model::Effort, port};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::file::{Document, JsonFile};

/// Stored values for the [options](crate::ModelsOptions) of the same names, which apply where those are unset. There
/// is no place for a secret among them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Settings {
    /// The default model, as `provider:id`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub model: Option<String>,
    /// The model for the role `code`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub code_model: Option<String>,
    /// The model for the role `fast`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fast_model: Option<String>,
    /// The model to ask when another is out of retries or out of quota.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fallback_model: Option<String>,
    /// How hard to reason.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub effort: Option<Effort>,
    /// The sampling temperature.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub temperature: Option<f64>,
    /// The most tokens in a reply.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_output_tokens: Option<u32>,
}

impl Settings {
    /// Each model that is named, with the key that names it.
    pub(crate) fn models(&self) -> impl Iterator<Item = (&'static str, &str)> {
        let all = [
            ("model", &self.model),
            ("code_model", &self.code_model),
            ("fast_model", &self.fast_model),
            ("fallback_model", &self.fallback_model),
        ];
        all.into_iter().filter_map(|(key, name)| Some((key, name.as_deref()?)))
    }

    pub(crate) fn check_ranges(&self) -> Result<()> {
        let fault = if self.temperature.is_some_and(|temperature| !(0.0..=2.0).contains(&temperature)) {
            "`temperature` is out of range; use 0 to 2"
        } else if self.max_output_tokens == Some(0) {
            "`max_output_tokens` is 0; use 1 or more"
        } else {
            return Ok(());
        };
        Err(Error::new("config.invalid", format!("the model setting {fault}")))
    }
}

impl Document for Settings {}

/// Keeps [`Settings`].
///
/// # What an implementer promises
///
/// A save replaces all the settings atomically, and the next load through any handle sees it.
#[async_trait]
pub trait SettingsStore: Send + Sync + 'static {
    /// The settings as they are now. Before the first save, none is set.
    async fn load(&self) -> Result<Settings>;

    /// Replaces the settings.
    async fn save(&self, settings: Settings) -> Result<()>;
}

port!(dyn SettingsStore, "settings-store");

/// Settings that end with the process. Clones share them. It is also the plugin `memory-settings`.
#[derive(Clone, Debug, Default)]
pub struct MemorySettingsStore(Arc<Mutex<Settings>>);

impl MemorySettingsStore {
    /// A store in which nothing is set.
    pub fn new() -> Self {
        Self::default()
    }
}

#[async_trait]
impl SettingsStore for MemorySettingsStore {
    async fn load(&self) -> Result<Settings> {
        Ok(self.0.lock().clone())
    }

    async fn save(&self, settings: Settings) -> Result<()> {
        *self.0.lock() = settings;
        Ok(())
    }
}

/// Settings in `settings.json`. It is also the plugin `file-settings`.
#[derive(Clone, Debug)]
pub struct FileSettingsStore(JsonFile);

impl FileSettingsStore {
    /// The store in the folder `home`. Nothing is created until the first write.
    pub fn new(home: impl AsRef<Path>) -> Self {
        Self(JsonFile::new(home.as_ref().join("settings.json")))
    }
}

#[async_trait]
impl SettingsStore for FileSettingsStore {
    async fn load(&self) -> Result<Settings> {
        self.0.read().await
    }

    async fn save(&self, settings: Settings) -> Result<()> {
        let change = |stored: &mut Settings| {
            *stored = settings;
            true
        };
        self.0.update(change).await.map(drop)
    }
}
