//! The model that is being checked, and what it has taken so far.

use keelwork::message::AssistantMessage;
use keelwork::model::{DeltaKind, Model, ModelChoice, ModelObserver, ModelProfile, ModelRequest, ModelRetry};
use keelwork::models::{Client, Modality};
use keelwork::{Error, Result, Usage, Usd};

/// Room for a short answer after some reasoning.
const MAX_OUTPUT: u32 = 2048;

pub(super) struct Subject {
    client: Client,
    pub(super) name: String,
    pub(super) profile: ModelProfile,
    /// Whether it takes images, if that is known.
    pub(super) takes_images: Option<bool>,
    /// The limit on each reply.
    pub(super) max_output: u32,
    pub(super) usage: Usage,
    pub(super) cost: Option<Usd>,
    /// The failures of this probe after which a request was sent again.
    pub(super) retries: Vec<Error>,
}

impl Subject {
    pub(super) fn new(client: Client, name: &str) -> Result<Self> {
        let takes_images = client.info(name)?.modalities.map(|all| all.contains(&Modality::Image));
        let profile = client.profile(&ModelChoice::General);
        let bounds = [profile.max_output_tokens, profile.context_window.map(|window| window / 4)];
        let max_output = bounds.into_iter().flatten().fold(MAX_OUTPUT, u32::min);
        let usage = Usage::default();
        Ok(Self {
            client,
            name: name.into(),
            profile,
            takes_images,
            max_output,
            usage,
            cost: None,
            retries: Vec::new(),
        })
    }

    pub(super) async fn ask(&mut self, request: &ModelRequest) -> Result<AssistantMessage> {
        let mut request = request.clone();
        request.settings.max_output_tokens = Some(self.max_output);
        let reply = self.client.generate(request, &mut Retries(&mut self.retries)).await?;
        self.usage = self.usage + reply.usage.unwrap_or_default();
        if let Some(cost) = reply.cost_usd {
            self.cost = Some(self.cost.unwrap_or_default() + cost);
        }
        Ok(reply)
    }

    pub(super) fn take_retries(&mut self) -> Vec<Error> {
        std::mem::take(&mut self.retries)
    }
}

struct Retries<'a>(&'a mut Vec<Error>);

impl ModelObserver for Retries<'_> {
    fn delta(&mut self, _: DeltaKind, _: &str) {}

    fn retry(&mut self, retry: ModelRetry) {
        self.0.push(retry.error);
    }
}
