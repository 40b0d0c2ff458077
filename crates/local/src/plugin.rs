//! The recipe for a [`LocalModel`], which is also the plugin.

use std::{collections::HashMap, fmt, sync::Arc};

use keelwork_core::plugin::{Manifest, Plugin, Wiring};
use keelwork_core::{Result, SecretSource, async_trait, manifest, model::Model};

use crate::hub::{Hub, Settings, Watcher};
use crate::{Download, LocalModel, LocalOptions, source::Source};

/// The plugin `local`, and the builder of a [`LocalModel`].
///
/// As a plugin it provides [`Model`], in place of a preset's, and contributes the hub's token as a secret. It loads its
/// model when the agent is built.
///
/// # Downloads
///
/// Every file is checked against its hash when it arrives, and at each load by the hash in its symbolic link. A damaged
/// one is fetched again from the same commit, and an interrupted download goes on from where it stopped. Where the
/// cache holds copies or hard links in place of symbolic ones, files are not checked at a load: if one is damaged,
/// delete the model's folder.
///
/// | Variable | Meaning |
/// | --- | --- |
/// | `HF_HUB_CACHE`, else `HF_HOME`, else `XDG_CACHE_HOME` | Where the cache is. The default is `~/.cache/huggingface/hub`. |
/// | `HF_HUB_OFFLINE=1` | Download nothing. |
/// | `HF_ENDPOINT` | A mirror. |
/// | `HF_TOKEN`, else the file `token` in `HF_HOME` or at `HF_TOKEN_PATH` | For gated models. It is sent to the endpoint alone. |
/// | `HF_HUB_ETAG_TIMEOUT`, `HF_HUB_DOWNLOAD_TIMEOUT` | How many seconds the hub may be silent: 30. |
/// | `HTTPS_PROXY`, `NO_PROXY`, `SSL_CERT_FILE` | As usual. The system's root certificates are trusted. |
///
/// A model of another kind is refused from its configuration, before its weights are fetched. A download is given up,
/// with a retryable `local.download`, once four attempts at a file have broken off at the same place.
///
/// # Models
///
/// The default, SmolLM2-1.7B-Instruct, is pinned to the commit `31b70e2e869a7173562077fd711b654946d38674`, because the
/// command runs it unasked. A hub or mirror that lacks that commit gives `local.not_found`.
///
/// A model needs `config.json` with `"model_type": "llama"`, `tokenizer.json`, `tokenizer_config.json`, a chat
/// template, and safetensors weights in BF16, F16 or F32, whole or in shards. Positions may be unscaled, or scaled as
/// `linear` or `llama3`. GGUF, quantised checkpoints and other architectures are refused. **The only real models that
/// have been run are SmolLM2-135M, -360M and -1.7B-Instruct.** Llama 3 and TinyLlama have this form, and are untested.
///
/// A model in the cache is used with no network and is never updated; to get a newer one, delete its folder. For
/// another revision, use a folder of your own. To use a local model beside other providers, give
/// `Local::new().build()?` to `Models::backend`. It is then loaded by its first request.
///
/// The context size decides time and memory. For work of several steps, start from `context_tokens = 8192` and
/// `ask_for_short_answer = false`. With the default of 4,096, a result of over about 900 tokens is shown as a preview,
/// so the model does not see its middle.
#[derive(Clone, Default)]
#[must_use]
pub struct Local {
    options: LocalOptions,
    environment: Option<HashMap<String, String>>,
    watcher: Option<Watcher>,
}

impl Local {
    /// The default model, through the Hugging Face cache that the process's environment names.
    pub fn new() -> Self {
        Self::default()
    }

    /// Starts from `options`.
    pub fn with_options(options: LocalOptions) -> Self {
        Self { options, ..Self::default() }
    }

    /// Changes any of the options.
    pub fn configure(mut self, change: impl FnOnce(&mut LocalOptions)) -> Self {
        change(&mut self.options);
        self
    }

    /// Sets the model for requests that name none, as `local:OWNER/NAME` or `local:./FOLDER`.
    pub fn model(self, name: impl Into<String>) -> Self {
        self.configure(|options| options.model = name.into())
    }

    /// Reads `HF_HOME` and the hub's other variables from `variables` in place of the process's.
    pub fn environment<K: Into<String>, V: Into<String>>(self, variables: impl IntoIterator<Item = (K, V)>) -> Self {
        let variables = variables.into_iter().map(|(name, value)| (name.into(), value.into()));
        Self { environment: Some(variables.collect()), ..self }
    }

    /// Tells `watcher` of each download: its size before it begins, then its progress. The watcher must not block.
    pub fn on_download(self, watcher: impl Fn(&Download) + Send + Sync + 'static) -> Self {
        Self { watcher: Some(Arc::new(watcher)), ..self }
    }

    /// Checks the options and makes the service. Nothing is downloaded or loaded until it is needed.
    ///
    /// # Errors
    ///
    /// `config.invalid` if the model's name is not a local one, or an option is out of its range.
    pub fn build(self) -> Result<LocalModel> {
        Source::of(&self.options.model)?;
        self.options.check_ranges()?;
        let settings = Settings::read(|name| match &self.environment {
            Some(variables) => variables.get(name).cloned(),
            None => std::env::var(name).ok(),
        });
        Ok(LocalModel::new(self.options, Hub::new(settings, self.watcher)))
    }
}

#[async_trait]
impl Plugin for Local {
    type Options = LocalOptions;

    fn manifest(&self) -> Manifest {
        manifest!("local").provides::<dyn Model>().contributes::<dyn SecretSource>()
    }

    fn defaults(&self) -> LocalOptions {
        self.options.clone()
    }

    fn check(&self, options: &LocalOptions) -> Vec<String> {
        Source::of(&options.model).err().map(|fault| format!("`model`: {}", fault.message())).into_iter().collect()
    }

    async fn activate(&self, options: LocalOptions, wiring: &mut Wiring) -> Result<()> {
        let name = options.model.clone();
        let model = Arc::new(Self { options, ..self.clone() }.build()?);
        model.load(&name).await?;
        wiring.contribute::<dyn SecretSource>(model.clone())?;
        wiring.provide::<dyn Model>(model)
    }
}

impl fmt::Debug for Local {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Local").field("options", &self.options).finish_non_exhaustive()
    }
}
