//! [`ProviderOptions`] in each protocol's fields and headers.

use std::borrow::Cow;

use keelwork_core::model::{CacheLifetime, ModelRequest, ProviderOptions, ServiceTier};
use keelwork_core::{Digest, Owner, Usd};
use serde_json::{Value, json};

use super::dialect::Maker;
use super::request::{has_cache_breakpoints, merge};
use super::{Adjustment, Adjustments, Target};
use crate::{Cloud, Price, Protocol};

/// `layers` as one, with later ones taking precedence.
pub(crate) fn layered<'a>(layers: impl IntoIterator<Item = &'a ProviderOptions>) -> ProviderOptions {
    let mut all = ProviderOptions::new();
    for layer in layers {
        for (name, value) in &layer.body {
            merge(all.body.entry(name).or_insert(Value::Null), value);
        }
        all.headers.extend(layer.headers.iter().map(|(name, value)| (name.to_lowercase(), value.clone())));
        all.service_tier = layer.service_tier.or(all.service_tier);
        all.identify_owner = layer.identify_owner.or(all.identify_owner);
        all.user = layer.user.clone().or(all.user);
        all.cache_key = layer.cache_key.clone().or(all.cache_key);
        all.cache_lifetime = layer.cache_lifetime.or(all.cache_lifetime);
        all.strict_tools = layer.strict_tools.or(all.strict_tools);
    }
    all
}

/// What the options add to one request.
pub(super) struct Extras {
    /// The protocol's fields for the options. The endpoint's `body` takes precedence over them.
    pub fields: Value,
    /// The options' own `body`, which takes precedence over everything.
    pub body: Value,
    pub headers: Vec<(String, String)>,
    pub strict_tools: bool,
    pub surcharge: Surcharge,
    /// The options that this route has no way to send.
    pub ignored: Vec<&'static str>,
}

impl Target {
    /// The owner of `request`, if the provider is to be told of it.
    pub(super) fn identified_owner<'a>(&self, request: &'a ModelRequest) -> Option<&'a Owner> {
        let asked = request.settings.options.as_ref().and_then(|options| options.identify_owner);
        request.owner.as_ref().filter(|_| asked.or(self.options.identify_owner) == Some(true))
    }

    fn protocol(&self) -> Protocol {
        self.endpoint.protocol.unwrap_or_default()
    }

    /// Whether OpenAI's own fields may be sent unasked. Other servers of its protocols may refuse them.
    fn is_openai(&self) -> bool {
        self.dialect.maker == Maker::OpenAi
            || self.endpoint.cloud == Some(Cloud::Azure)
            || self.host == "api.openai.com"
    }
}

impl Extras {
    pub(super) fn new(target: &Target, request: &ModelRequest, adjustments: &Adjustments) -> Self {
        let options = layered([&target.options].into_iter().chain(request.settings.options.as_deref()));
        let mut extras = Self {
            fields: json!({}),
            surcharge: Surcharge::of(target, &options),
            body: options.body.into(),
            headers: options.headers.into_iter().collect(),
            strict_tools: options.strict_tools == Some(true) && !adjustments.has(&Adjustment::NoStrictTools),
            ignored: Vec::new(),
        };
        if let Some(tier) = options.service_tier {
            extras.add_tier(target, tier);
        }
        if options.cache_lifetime == Some(CacheLifetime::Long) && !extras.surcharge.long_cache {
            extras.add("a cache lifetime", long_cache(target));
        }
        // An owner may be an email address, and providers ask for nothing that names a person.
        let owner = target.identified_owner(request).map(|owner| Digest::of(format!("owner:{owner}").as_bytes()));
        let owner = owner.map(|digest| digest.to_string()[..32].to_owned());
        match (options.user, &owner) {
            (Some(id), _) => extras.add("a user's id", user(target, &id)),
            (None, Some(id)) => extras.add_if_taken(user(target, id)),
            (None, None) => {}
        }
        match (options.cache_key, &owner) {
            (Some(key), _) => extras.add("a cache key", cache_key(target, &key)),
            (None, Some(key)) if target.is_openai() => extras.add_if_taken(cache_key(target, key)),
            (None, _) => {}
        }
        extras
    }

    fn add(&mut self, option: &'static str, fields: Option<Value>) {
        self.ignored.extend(fields.is_none().then_some(option));
        self.add_if_taken(fields);
    }

    fn add_if_taken(&mut self, fields: Option<Value>) {
        fields.iter().for_each(|fields| merge(&mut self.fields, fields));
    }

    fn add_tier(&mut self, target: &Target, tier: ServiceTier) {
        let is_vertex = target.endpoint.cloud == Some(Cloud::Vertex);
        let named = |standard| match tier {
            ServiceTier::Flex => "flex",
            ServiceTier::Standard => standard,
            ServiceTier::Priority => "priority",
        };
        let fields = match (target.protocol(), tier) {
            (Protocol::Gemini | Protocol::Anthropic, ServiceTier::Standard) if is_vertex => return,
            (Protocol::Gemini, _) if is_vertex => {
                return self.headers.push(("x-vertex-ai-llm-shared-request-type".into(), named("").into()));
            }
            (Protocol::Gemini, _) => Some(json!({"serviceTier": named("standard")})),
            (Protocol::Anthropic, ServiceTier::Standard) => Some(json!({"service_tier": "standard_only"})),
            (Protocol::Anthropic, ServiceTier::Priority) if !is_vertex => Some(json!({"service_tier": "auto"})),
            (Protocol::Anthropic, ServiceTier::Flex | ServiceTier::Priority) => None,
            (Protocol::OpenAiChat | Protocol::OpenAiResponses, _) => Some(json!({"service_tier": named("default")})),
            (Protocol::Bedrock, _) => Some(json!({"serviceTier": {"type": named("default")}})),
        };
        self.add("that service tier", fields);
    }
}

/// The fields for a long-lived cache, for a model whose cache markers do not carry the lifetime.
fn long_cache(target: &Target) -> Option<Value> {
    match target.protocol() {
        Protocol::OpenAiResponses if has_cache_breakpoints(&target.id) => {
            Some(json!({"prompt_cache_options": {"ttl": "12h"}}))
        }
        Protocol::OpenAiChat | Protocol::OpenAiResponses if target.is_openai() => {
            Some(json!({"prompt_cache_retention": "24h"}))
        }
        Protocol::OpenAiChat
        | Protocol::OpenAiResponses
        | Protocol::Anthropic
        | Protocol::Gemini
        | Protocol::Bedrock => None,
    }
}

fn user(target: &Target, id: &str) -> Option<Value> {
    match target.protocol() {
        Protocol::OpenAiChat if !target.is_openai() => Some(json!({"user": id})),
        Protocol::OpenAiChat | Protocol::OpenAiResponses => Some(json!({"safety_identifier": id})),
        Protocol::Anthropic => Some(json!({"metadata": {"user_id": id}})),
        Protocol::Gemini => (target.endpoint.cloud == Some(Cloud::Vertex)).then(|| json!({"labels": {"user": id}})),
        Protocol::Bedrock => Some(json!({"requestMetadata": {"user": id}})),
    }
}

fn cache_key(target: &Target, key: &str) -> Option<Value> {
    match target.protocol() {
        Protocol::OpenAiChat | Protocol::OpenAiResponses => Some(json!({"prompt_cache_key": key})),
        Protocol::Anthropic | Protocol::Gemini | Protocol::Bedrock => None,
    }
}

/// The options that make a call dearer than its list price, which a cap on money must count.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct Surcharge {
    /// Claude keeps the prompt for an hour, and a write then costs twice the input.
    pub long_cache: bool,
    /// The table has no prices for this tier. It is counted at twice the list price.
    priority: bool,
}

impl Surcharge {
    pub(super) fn of(target: &Target, options: &ProviderOptions) -> Self {
        let is_anthropic = target.protocol() == Protocol::Anthropic;
        let has_markers = target.endpoint.cache_markers == Some(true);
        Self {
            long_cache: options.cache_lifetime == Some(CacheLifetime::Long)
                && has_markers
                && (is_anthropic || target.dialect.maker == Maker::Anthropic),
            // Anthropic's priority is capacity that was bought beforehand.
            priority: options.service_tier == Some(ServiceTier::Priority) && !is_anthropic,
        }
    }

    /// What of this a turn has added to the options of `target`. A configured price is taken to cover those.
    pub(super) fn beyond_own(self, target: &Target) -> Self {
        let own = Self::of(target, &target.options);
        Self { long_cache: self.long_cache && !own.long_cache, priority: self.priority && !own.priority }
    }

    /// The `listed` price with this surcharge.
    pub(super) fn on(self, listed: &Price) -> Cow<'_, Price> {
        if self == Self::default() {
            return Cow::Borrowed(listed);
        }
        let raise = |input: &mut Usd, output: &mut Usd, read: &mut Option<Usd>, write: &mut Option<Usd>| {
            if self.long_cache {
                *write = Some(*input + *input);
            }
            if self.priority {
                [input, output].into_iter().chain(read).chain(write).for_each(|rate| *rate = *rate + *rate);
            }
        };
        let mut price = listed.clone();
        raise(&mut price.input, &mut price.output, &mut price.cache_read, &mut price.cache_write);
        price.reasoning = price.reasoning.map(|rate| if self.priority { rate + rate } else { rate });
        for tier in &mut price.tiers {
            raise(&mut tier.input, &mut tier.output, &mut tier.cache_read, &mut tier.cache_write);
        }
        Cow::Owned(price)
    }
}
