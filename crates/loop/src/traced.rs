//! Gives any model's attempts their spans, whether the loop or its memory asks.

use std::sync::Arc;

use keelwork_core::message::AssistantMessage;
use keelwork_core::model::{
    AttemptWrapper, Model, ModelChoice, ModelObserver, ModelProfile, ModelRequest, ReplyFuture,
};
use keelwork_core::{Result, async_trait, turn::Turn};
use keelwork_support::trace;

pub(crate) struct Traced {
    model: Arc<dyn Model>,
    turn: Turn,
}

impl Traced {
    /// `None` if nobody listens.
    pub(crate) fn of(model: &Arc<dyn Model>, turn: &Turn) -> Option<Box<dyn Model>> {
        trace::is_on().then(|| Box::new(Self { model: model.clone(), turn: turn.clone() }) as _)
    }
}

#[async_trait]
impl Model for Traced {
    async fn generate(&self, request: ModelRequest, observer: &mut dyn ModelObserver) -> Result<AssistantMessage> {
        trace::generate(&*self.model, request, observer, Some(&self.turn)).await
    }

    fn generate_wrapped<'a>(
        &'a self,
        request: ModelRequest,
        observer: &'a mut dyn ModelObserver,
        wrapper: &'a dyn AttemptWrapper,
    ) -> ReplyFuture<'a> {
        trace::generate_wrapped(&*self.model, request, observer, wrapper, Some(&self.turn))
    }

    fn profile(&self, choice: &ModelChoice) -> ModelProfile {
        self.model.profile(choice)
    }
}
