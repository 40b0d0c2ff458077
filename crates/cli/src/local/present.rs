//! The provider `local`, its table in the configuration, and the model of last resort.

use std::sync::Arc;

use keelwork::local::{Local, LocalModel, LocalOptions};
use keelwork::model::{Model, ModelChoice};
use keelwork::models::ModelsOptions;
use keelwork::plugin::{Manifest, Plugin, Wiring};
use keelwork::{AgentBuilder, Error, Models, Result, SecretSource, async_trait, manifest};
use parking_lot::Mutex;

use super::meter::Meter;
use crate::terminal::{Console, Tone};
use crate::{config::Config, failure::Failure};

const PROVIDER: &str = "local";

/// All agents of a command share its loaded models. It has none if an endpoint has taken the provider's name.
#[derive(Clone)]
pub(crate) struct InProcess(Option<LocalModel>);

/// For a graph that is only checked.
impl Default for InProcess {
    fn default() -> Self {
        Self(Local::new().build().ok())
    }
}

impl InProcess {
    pub(crate) fn new(config: &Config) -> Result<Self, Failure> {
        if config.options::<ModelsOptions>("models")?.endpoints.contains_key(PROVIDER) {
            return Ok(Self(None));
        }
        let meter = Mutex::new(Meter::new());
        let local = Local::with_options(config.options(PROVIDER)?);
        Ok(Self(Some(local.on_download(move |download| meter.lock().show(download)).build()?)))
    }

    pub(crate) fn beside(&self, models: Models) -> Models {
        self.0.iter().fold(models, |models, local| models.backend(PROVIDER, local.clone()))
    }

    pub(crate) fn with_table(&self, builder: AgentBuilder) -> AgentBuilder {
        builder.plugin(self.clone())
    }

    /// Has `model` ready if it is a local one, so that a fault in it stops the command before anything is stored.
    pub(crate) async fn load(&self, model: &str) -> Result<(), Failure> {
        let Some(local) = self.0.as_ref().filter(|_| model.starts_with("local:")) else { return Ok(()) };
        local.load(model).await.map_err(|error| match error.code() {
            "local.not_found" | "local.unsupported" | "local.offline" => Failure::of_setup(error),
            _ => error.into(),
        })
    }

    /// The model of last resort.
    pub(crate) fn stand_in_name(&self) -> Option<String> {
        self.0.as_ref()?.profile(&ModelChoice::General).name.as_deref().map(str::to_owned)
    }

    /// The model that answers when discovery has failed with `none_found`.
    pub(crate) async fn stand_in(&self, none_found: Error, console: &mut Console) -> Result<String, Failure> {
        let Some(model) = self.stand_in_name().filter(|_| none_found.code() == "config.no_model") else {
            return Err(none_found.into());
        };
        let note = format!(
            "using {model}, a small model that makes mistakes; for a better one, set a key such as ANTHROPIC_API_KEY, \
             start Ollama or pass --model (`keelwork models` shows what was found)"
        );
        console.note(Tone::Warning, &note);
        match self.load(&model).await {
            Err(Failure { error, .. }) if error.code() == "local.offline" => {
                Err(Failure::usage("config.no_model", format!("{}. Also, {}", none_found.message(), error.message())))
            }
            loaded => loaded.map(|()| model),
        }
    }
}

/// It has `[local]` checked, and the hub's token kept secret. The model itself is reached through `models`.
#[async_trait]
impl Plugin for InProcess {
    type Options = LocalOptions;

    fn manifest(&self) -> Manifest {
        manifest!("local").contributes::<dyn SecretSource>()
    }

    fn check(&self, options: &LocalOptions) -> Vec<String> {
        Local::new().check(options)
    }

    async fn activate(&self, _: LocalOptions, wiring: &mut Wiring) -> Result<()> {
        self.0.iter().try_for_each(|local| wiring.contribute::<dyn SecretSource>(Arc::new(local.clone())))
    }
}
