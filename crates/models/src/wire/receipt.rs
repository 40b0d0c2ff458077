//! What a provider says of a reply besides its content: its id, who wrote it, and what it cost.

use std::sync::Arc;

use keelwork_core::message::AssistantMessage;
use keelwork_core::{Usage, Usd};
use keelwork_support::http::reqwest::header::HeaderMap;

use super::{Target, borrowed::Raw, options::Surcharge};
use crate::{Price, table};

/// A longer id or name is not kept.
const MAX_NAME: usize = 256;

/// Where a model's price comes from, which decides whether a provider's own figure replaces it.
pub(crate) enum Pricing {
    Configured(Price),
    Listed(Price),
    Unknown,
}

impl Pricing {
    pub(crate) fn price(&self) -> Option<&Price> {
        match self {
            Self::Configured(price) | Self::Listed(price) => Some(price),
            Self::Unknown => None,
        }
    }
}

#[derive(Default)]
pub(super) struct Receipt {
    id: Option<Arc<str>>,
    /// The model that answered, unless it is the one that was asked.
    model: Option<Arc<str>>,
    /// What the provider says that the call cost.
    pub cost: Option<Usd>,
    /// Work that is billed beside the reply's own usage.
    pub extras: Vec<Extra>,
}

pub(super) struct Extra {
    /// `None` for the model that answered.
    pub model: Option<Arc<str>>,
    pub usage: Usage,
}

/// The provider's id of the request, from the headers of its response.
pub(crate) fn request_id(headers: &HeaderMap) -> Option<&str> {
    let id = ["request-id", "x-request-id", "x-amzn-requestid", "apim-request-id"]
        .into_iter()
        .find_map(|name| headers.get(name))?;
    id.to_str().ok().filter(|id| (1..=MAX_NAME).contains(&id.len()))
}

/// An id or a name that is fit to store and to print.
pub(super) fn name_in(json: Raw<'_>) -> Option<Arc<str>> {
    let word = Some(json.word()).filter(|word| (1..=MAX_NAME).contains(&word.len()))?;
    let name: Arc<str> = if word.contains('\\') { json.string().into() } else { word.into() };
    (!name.contains(char::is_control)).then_some(name)
}

impl Receipt {
    /// Takes the reply's `id` and `model`, where an event gives them. `asked` is the model's id in the request.
    pub(super) fn identify(&mut self, id: Raw<'_>, model: Raw<'_>, asked: &str) {
        if self.id.is_none() {
            self.id = name_in(id);
        }
        if model.is_given() && model.word() != self.model.as_deref().unwrap_or(asked) {
            self.model = name_in(model).filter(|model| **model != *asked);
        }
    }

    /// Gives `reply`, which has its own usage, the rest of its usage, its cost and its origin.
    pub(super) fn settle(self, target: &Target, surcharge: Surcharge, reply: &mut AssistantMessage) {
        let is_configured = matches!(target.pricing, Pricing::Configured(_));
        let surcharge = if is_configured { surcharge.beyond_own(target) } else { surcharge };
        let cost_of = |model: Option<&str>, usage: Usage| {
            let other = model.filter(|_| !is_configured);
            let listed = other.and_then(|model| table::find(&target.provider, &target.host, model)?.price);
            Some(surcharge.on(listed.as_ref().or(target.pricing.price())?).cost(usage))
        };
        let priced = || {
            // A snapshot of the model that was asked has its price, and needs no look-up.
            let answered = self.model.as_deref().filter(|model| !table::is_snapshot_of(model, &target.id));
            let usage = reply.usage?;
            let own = cost_of(answered, usage)? + target.hosted.fees(usage.web_searches, usage.containers);
            let add = |sum, extra: &Extra| Some(sum + cost_of(extra.model.as_deref().or(answered), extra.usage)?);
            self.extras.iter().try_fold(own, add)
        };
        reply.cost_usd = match target.pricing {
            Pricing::Configured(_) => priced().or(self.cost),
            Pricing::Listed(_) | Pricing::Unknown => self.cost.or_else(priced),
        };
        reply.usage = reply.usage.map(|own| self.extras.iter().fold(own, |sum, extra| sum + extra.usage));
        reply.request_id = self.id;
        reply.response_model = self.model;
    }
}
