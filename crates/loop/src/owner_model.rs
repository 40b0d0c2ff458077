//! From the host's choice for a turn's owner to the model that is called.

use std::sync::Arc;

use keelwork_core::hook::{ChosenModel, OwnerModelRequest};
use keelwork_core::message::AssistantMessage;
use keelwork_core::model::{
    Attempt, AttemptWrapper, DeltaKind, Model, ModelChoice, ModelObserver, ModelProfile, ModelRequest, ModelRetry,
    ModelSettings, ReplyFuture,
};
use keelwork_core::{Queue, Result, SecretSource, async_trait, turn::Turn};
use keelwork_support::{owner_model::ModelChooser, redaction::redact_error};

/// The model for a step that `agent` takes with `settings`, unless that is the `usual` one.
pub(crate) async fn choose(
    chooser: &ModelChooser,
    turn: &Turn,
    agent: Queue,
    usual: &dyn Model,
    settings: &mut ModelSettings,
) -> Result<Option<Arc<dyn Model>>> {
    let info = turn.info();
    let mut request = OwnerModelRequest::new(info.session.clone(), info.started.settings.context.clone(), agent);
    request.model = settings.model.clone();
    model_of(&chooser.choose(request).await?, usual, settings)
}

/// The model that was `chosen`, unless that is the `usual` one. It takes the place of a model that `settings` name, so
/// the name is removed: it could lead to a provider or a key that is not the owner's.
pub(crate) fn model_of(
    chosen: &ChosenModel,
    usual: &dyn Model,
    settings: &mut ModelSettings,
) -> Result<Option<Arc<dyn Model>>> {
    let model: Arc<dyn Model> = match chosen {
        ChosenModel::Configured => return Ok(None),
        ChosenModel::Account(account) => usual.for_account(account)?,
        ChosenModel::Custom { model, secrets } => Arc::new(Redacted {
            model: model.clone(),
            secrets: secrets.iter().map(|secret| Arc::new(secret.clone()) as _).collect(),
        }),
    };
    settings.model.take_if(|choice| matches!(choice, ModelChoice::Named(_)));
    Ok(Some(model))
}

/// A host's own model, whose errors may quote its key.
struct Redacted {
    model: Arc<dyn Model>,
    secrets: Vec<Arc<dyn SecretSource>>,
}

#[async_trait]
impl Model for Redacted {
    async fn generate(&self, request: ModelRequest, observer: &mut dyn ModelObserver) -> Result<AssistantMessage> {
        self.generate_wrapped(request, observer, &()).await
    }

    fn generate_wrapped<'a>(
        &'a self,
        request: ModelRequest,
        observer: &'a mut dyn ModelObserver,
        wrapper: &'a dyn AttemptWrapper,
    ) -> ReplyFuture<'a> {
        Box::pin(async move {
            let secrets = &self.secrets;
            let mut observer = RedactedRetries { observer, secrets };
            let wrapper = (wrapper, RedactedAttempts(secrets));
            let result = self.model.generate_wrapped(request, &mut observer, &wrapper).await;
            result.map_err(|error| redact_error(secrets, error))
        })
    }

    fn profile(&self, choice: &ModelChoice) -> ModelProfile {
        self.model.profile(choice)
    }
}

/// It is the innermost wrapper, so no span sees the error as it was.
struct RedactedAttempts<'a>(&'a [Arc<dyn SecretSource>]);

impl AttemptWrapper for RedactedAttempts<'_> {
    fn wrap<'a>(&'a self, _: &'a Attempt<'a>, send: ReplyFuture<'a>) -> ReplyFuture<'a> {
        Box::pin(async move { send.await.map_err(|error| redact_error(self.0, error)) })
    }
}

struct RedactedRetries<'a> {
    observer: &'a mut dyn ModelObserver,
    secrets: &'a [Arc<dyn SecretSource>],
}

impl ModelObserver for RedactedRetries<'_> {
    fn delta(&mut self, kind: DeltaKind, text: &str) {
        self.observer.delta(kind, text);
    }

    fn arguments(&mut self, call: &str, tool: &str, text: &str) {
        self.observer.arguments(call, tool, text);
    }

    fn hosted(&mut self, call: &keelwork_core::hosted::HostedCall) {
        self.observer.hosted(call);
    }

    fn retry(&mut self, mut retry: ModelRetry) {
        retry.error = redact_error(self.secrets, retry.error);
        self.observer.retry(retry);
    }
}
