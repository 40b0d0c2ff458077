//! A request's body, put together from pieces that were each encoded once.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::{borrow::Cow, collections::VecDeque, ops::Range, sync::Arc};

use bytes::Bytes;
use keelwork_core::hosted::{HostedSupport, HostedTools};
use keelwork_core::message::{MediaSupport, Message, MessageBody, Part};
use keelwork_core::model::{ModelErrorKind, ModelRequest, ModelSettings, ProviderOptions, Rates};
use keelwork_core::{Error, Owner, tool::ToolDefinition};
use parking_lot::Mutex;
use serde_json::Value;

use super::dialect::Maker;
use super::options::{Extras, Surcharge};
use super::{Adjustment, Adjustments, Ask, Codec, Dialect, Fragment, Json, Layout, Pricing, Speaker, Transcript, Wire};
use super::{adjust, claude, hosted, media, stale};
use crate::{Cloud, Endpoint, MaxTokensField, ModelInfo, Protocol, SchemaSupport, table};

/// How many combinations of system prompt, settings and output schema a model keeps encoded.
const MAX_HEADS: usize = 16;
/// An allocator gives a buffer of this size back to the system, and a new one costs a fault for each page.
const SPARE_BYTES: Range<usize> = 64 << 10..8 << 20;

/// Where a model is.
#[derive(Clone, Copy)]
pub(crate) struct Address<'a> {
    pub provider: &'a str,
    pub id: &'a str,
    pub host: &'a str,
}

/// One model on one endpoint, as its protocol sees it.
pub(crate) struct Target {
    /// `provider:id`
    pub name: Arc<str>,
    pub info: ModelInfo,
    pub pricing: Pricing,
    pub hosted: HostedSupport,
    pub id: String,
    pub(super) provider: String,
    pub(super) host: String,
    /// With the defaults for this server and model filled in.
    pub(super) endpoint: Endpoint,
    /// The provider's options and the model's, as one.
    pub(super) options: ProviderOptions,
    pub(super) wire: &'static dyn Wire,
    pub(super) dialect: Dialect,
    /// Tells this dialect's encodings from others in a memo.
    key: u64,
    /// The items of `body.tools`.
    pub(super) server_tools: Box<[u8]>,
    /// What earlier refusals have taught.
    adjustments: Mutex<Adjustments>,
    heads: Mutex<VecDeque<Arc<Head>>>,
    /// The last large body, whose buffer serves again once it has been sent.
    spare: Mutex<Bytes>,
}

/// A body, ready to be sent as often as need be.
pub(crate) struct Encoded {
    pub body: Bytes,
    pub has_media: bool,
    /// The warning that a label stands in for a file that the model does not take.
    pub(super) unseen_media: Option<Error>,
    /// The model will have read what a hosted tool brought back, whether or not its reply shows that.
    pub(super) holds_hosted_results: bool,
    pub(super) tools: Arc<[ToolDefinition]>,
    pub(super) head: Arc<Head>,
}

impl Encoded {
    /// The names and values of the headers that go with this body.
    pub(crate) fn headers(&self) -> impl Iterator<Item = (&str, &str)> {
        self.head.headers.iter().map(|(name, value)| (name.as_str(), value.as_str()))
    }
}

/// All of a body that does not depend on its tools and conversation.
pub(super) struct Head {
    source: Source,
    /// An object that lacks its closing brace.
    parameters: Box<[u8]>,
    /// What goes before and after the items of the `tools` array.
    around_tools: (Cow<'static, str>, &'static str),
    system: Box<[u8]>,
    /// A user's message to follow the conversation, or nothing.
    reminder: Box<[u8]>,
    /// The items of the `tools` array for the tools that the provider runs, those of `body.tools` included.
    pub hosted_tools: Box<[u8]>,
    headers: Vec<(String, String)>,
    pub surcharge: Surcharge,
    pub layout: Layout,
    pub warnings: Vec<Error>,
}

/// What a [`Head`] was made from.
#[derive(PartialEq)]
struct Source {
    has_tools: bool,
    unsigned_round: bool,
    states_output_schema: bool,
    system: Arc<str>,
    settings: ModelSettings,
    owner: Option<Owner>,
    hosted_tools: HostedTools,
    output_schema: Option<Arc<Value>>,
    adjustments: Adjustments,
}

struct EncodedTool(Box<[u8]>);

/// A body under construction.
pub(super) struct Pieces {
    bytes: Vec<u8>,
    caches_long: bool,
}

impl Pieces {
    pub(super) fn raw(&mut self, json: &(impl AsRef<[u8]> + ?Sized)) {
        self.bytes.extend_from_slice(json.as_ref());
    }

    /// Adds an item of an array, after a comma unless it is the first. Nothing is no item.
    pub(super) fn item(&mut self, json: &(impl AsRef<[u8]> + ?Sized)) {
        if !json.as_ref().is_empty() {
            if self.bytes.last() != Some(&b'[') {
                self.bytes.push(b',');
            }
            self.raw(json);
        }
    }

    /// Adds Claude's cache marker to the object that was written last.
    pub(super) fn mark_for_cache(&mut self) {
        self.reopen(if self.caches_long {
            r#","cache_control":{"type":"ephemeral","ttl":"1h"}}"#
        } else {
            r#","cache_control":{"type":"ephemeral"}}"#
        });
    }

    /// Puts `fields`, which end in a brace, in the place of the brace that was written last.
    pub(super) fn reopen(&mut self, fields: &str) {
        self.bytes.pop();
        self.raw(fields);
    }
}

impl Target {
    /// `endpoint` names its protocol.
    pub(crate) fn new(
        codec: Codec,
        address: Address<'_>,
        endpoint: &Endpoint,
        info: ModelInfo,
        pricing: Pricing,
        options: ProviderOptions,
    ) -> Self {
        let Address { provider, id, host } = address;
        let name = format!("{provider}:{id}").into();
        let protocol = endpoint.protocol.unwrap_or_default();
        let id = id.strip_prefix("models/").filter(|_| protocol == Protocol::Gemini).unwrap_or(id);
        let dialect = Dialect::new(provider, id, host, endpoint, media::support(protocol, address, &info));
        let mut endpoint = with_defaults(endpoint.clone(), address, &dialect);
        let mut server_tools = Json::default();
        for tool in endpoint.body.remove("tools").iter().filter_map(Value::as_array).flatten() {
            server_tools.item("").value(tool);
        }
        Self {
            name,
            info,
            hosted: hosted::support(protocol, &dialect, pricing.price()),
            pricing,
            id: id.into(),
            provider: provider.into(),
            host: host.into(),
            endpoint,
            options,
            wire: codec.0,
            key: BuildHasherDefault::<DefaultHasher>::new().hash_one(&dialect),
            dialect,
            server_tools: server_tools.finish(),
            adjustments: Mutex::default(),
            heads: Mutex::default(),
            spare: Mutex::default(),
        }
    }

    /// What is added to the base URL.
    pub(crate) fn path(&self) -> String {
        self.wire.path(self)
    }

    pub(crate) fn streams(&self) -> bool {
        self.endpoint.stream != Some(false)
    }

    /// The most that its tokens cost under its own options.
    pub(crate) fn rates(&self) -> Option<Rates> {
        match &self.pricing {
            Pricing::Configured(price) => Some(price.dearest()),
            Pricing::Listed(price) => Some(Surcharge::of(self, &self.options).on(price).dearest()),
            Pricing::Unknown => None,
        }
    }

    /// The adjustments that this model is known to need.
    pub(crate) fn adjustments(&self) -> Adjustments {
        self.adjustments.lock().clone()
    }

    /// Keeps the adjustments with which a request was accepted.
    pub(crate) fn remember(&self, accepted: &Adjustments) {
        for adjustment in accepted.iter() {
            let mut known = self.adjustments.lock();
            if !known.has(adjustment) {
                *known = known.with(adjustment.clone());
            }
        }
    }

    /// A further adjustment that `error` hints at, and that makes a difference to the body.
    pub(crate) fn adjust(&self, request: &ModelRequest, so_far: &Adjustments, error: &Error) -> Option<Adjustment> {
        let mut suggested = adjust::suggested(error, &adjust::complaint(error, &self.name), request).into_iter();
        suggested.find(|adjustment| {
            self.encode(request, &so_far.with(adjustment.clone())).body != self.encode(request, so_far).body
        })
    }

    /// If `error` refuses signatures or encrypted reasoning, leaves those of the messages so far out of this
    /// conversation's requests from now on. Returns whether that makes a difference to the body.
    pub(crate) fn forget_opaque(&self, request: &ModelRequest, adjustments: &Adjustments, error: &Error) -> bool {
        let is_invalid = error.code() == ModelErrorKind::InvalidRequest.code();
        if !is_invalid || !stale::refuses_opaque(&adjust::complaint(error, &self.name)) {
            return false;
        }
        let refused = self.encode(request, adjustments).body;
        self.transcript(request).lock().forget_opaque();
        self.encode(request, adjustments).body != refused
    }

    pub(crate) fn media(&self) -> MediaSupport {
        self.dialect.media
    }

    fn transcript<'a>(&self, request: &'a ModelRequest) -> &'a Mutex<Transcript> {
        request.messages.memo().get_or_insert_with(self.key, Mutex::default)
    }

    /// The body for `request`. The conversation comes last, so that each step's body extends the one before.
    pub(crate) fn encode(&self, request: &ModelRequest, adjustments: &Adjustments) -> Encoded {
        let head = self.head(request, adjustments);
        let mut transcript = self.transcript(request).lock();
        transcript.follow(&request.messages, self.wire, &self.dialect);
        let strict = head.layout.strict_tools;
        let form = 2 * self.endpoint.protocol.unwrap_or_default() as u64 + u64::from(strict);
        let tools = request.tools.iter().filter(|_| head.layout.sends_tools).map(|tool| {
            let encode = || {
                let mut out = Json::default();
                self.wire.tool(tool, strict, &mut out);
                EncodedTool(out.finish())
            };
            &*tool.memo().get_or_insert_with(form, encode).0
        });
        let tools: Vec<_> = tools.collect();
        let mut messages = transcript.fragments();
        if !head.reminder.is_empty() {
            messages.push(Fragment { speaker: Speaker::User, items: &head.reminder, late: &[] });
        }

        let fixed = [&*head.parameters, &head.system, &head.reminder, &head.hosted_tools]
            .into_iter()
            .chain(tools.iter().copied());
        let bytes = self.buffer(fixed.map(|piece| piece.len() + 80).sum::<usize>() + transcript.size());
        let mut out = Pieces { bytes, caches_long: head.layout.caches_long };
        out.raw(&head.parameters);
        if request.hosted_tools.code_execution
            && !head.hosted_tools.is_empty()
            && !self.endpoint.body.contains_key("container")
            && let Some(id) = transcript.own_blocks(&self.dialect).find_map(|block| self.wire.container(block))
        {
            out.raw(&format!(r#""container":{},"#, Value::from(id)));
        }
        let has_tools = !tools.is_empty() || !head.hosted_tools.is_empty();
        let stand_in = if has_tools { None } else { self.wire.stand_in_tool(&messages) };
        if has_tools || stand_in.is_some() {
            let (before, after) = &head.around_tools;
            out.raw(before.as_bytes());
            out.item(stand_in.unwrap_or_default());
            out.item(&head.hosted_tools);
            self.wire.tools(head.layout, &tools, &mut out);
            out.raw(after);
        }
        self.wire.conversation(self, head.layout, &head.system, &messages, &mut out);
        out.raw("}");
        let body = Bytes::from(out.bytes);
        if SPARE_BYTES.contains(&body.len()) {
            *self.spare.lock() = body.clone();
        }
        let unseen_media =
            transcript.last_with_refused_media().and_then(|it| self.media().warning(&self.name, it.parts()));
        let holds_hosted_results = transcript.has_hosted_calls() || self.may_search_unseen();
        Encoded {
            body,
            has_media: transcript.has_media(),
            unseen_media,
            holds_hosted_results,
            tools: request.tools.clone(),
            head,
        }
    }

    /// An empty buffer with room for `size` bytes.
    fn buffer(&self, size: usize) -> Vec<u8> {
        let spare = SPARE_BYTES.contains(&size).then(|| std::mem::take(&mut *self.spare.lock()));
        let mut buffer = spare.and_then(|spare| spare.try_into_mut().ok()).map(Vec::from).unwrap_or_default();
        buffer.clear();
        buffer.reserve(size);
        buffer
    }

    fn head(&self, request: &ModelRequest, adjustments: &Adjustments) -> Arc<Head> {
        let source = Source {
            has_tools: !request.tools.is_empty(),
            unsigned_round: request.settings.effort.is_some() && self.is_in_unsigned_round(&request.messages),
            states_output_schema: request.states_output_schema,
            system: request.system.clone(),
            settings: request.settings.clone(),
            owner: self.identified_owner(request).cloned(),
            hosted_tools: request.hosted_tools.clone(),
            output_schema: request.output_schema.clone(),
            adjustments: adjustments.clone(),
        };
        if let Some(head) = self.heads.lock().iter().find(|head| head.source == source) {
            return head.clone();
        }

        let extras = Extras::new(self, request, adjustments);
        let ask = Ask::new(self, request, adjustments, &extras, source.unsigned_round);
        let mut fields = self.wire.parameters(self, &ask);
        for over in [&extras.fields, &self.endpoint.body.clone().into(), &extras.body] {
            merge(&mut fields, over);
        }
        let around_tools = self.wire.around_tools(&mut fields);
        let mut headers = extras.headers;
        if ask.layout.drops_stale_thinking && self.endpoint.protocol == Some(Protocol::Anthropic) {
            headers.push(("anthropic-beta".into(), claude::THINKING_BINDING.into()));
        }
        let mut parameters = Json::default();
        let mut prompt = Json::default();
        parameters.raw("{");
        for (name, value) in fields.as_object().into_iter().flatten().filter(|(_, value)| !value.is_null()) {
            parameters.value(name).raw(":").value(value).raw(",");
        }
        if !ask.system.trim().is_empty() {
            prompt.text(&ask.system);
        }
        let mut reminder = Json::default();
        if let Some(text) = &ask.reminder {
            self.wire.message(&self.dialect, Message::user(text).body(), &mut reminder, &mut Json::default());
        }
        let mut hosted_tools = Json::default();
        hosted_tools.raw(&String::from_utf8_lossy(&self.server_tools));
        self.wire.hosted_tools(&ask.hosted_tools, &mut hosted_tools);
        let head = Arc::new(Head {
            source,
            parameters: parameters.finish(),
            around_tools,
            system: prompt.finish(),
            reminder: reminder.finish(),
            hosted_tools: hosted_tools.finish(),
            headers,
            surcharge: extras.surcharge,
            layout: ask.layout,
            warnings: ask.warnings,
        });
        let mut heads = self.heads.lock();
        heads.truncate(MAX_HEADS - 1);
        heads.push_front(head.clone());
        head
    }

    fn is_in_unsigned_round(&self, messages: &[Message]) -> bool {
        let is_reply = |message: &&Message| matches!(message.body(), MessageBody::Assistant(_));
        let round = messages.iter().rev().filter(is_reply).take_while(|reply| reply.parts().calls().next().is_some());
        let is_signed =
            |part: &Part| matches!(part, Part::Reasoning(text) if !self.dialect.own(text.opaque.as_ref()).is_null());
        round.last().is_some_and(|first| !first.parts().iter().any(is_signed))
    }
}

/// `endpoint`, with what it leaves open settled by the server's host and the model's id.
fn with_defaults(mut endpoint: Endpoint, address: Address<'_>, dialect: &Dialect) -> Endpoint {
    let Address { provider, id, host } = address;
    let protocol = endpoint.protocol.unwrap_or_default();
    let is_openai = host == "api.openai.com" || host.ends_with(".azure.com") || endpoint.cloud == Some(Cloud::Azure);
    let is_claude = dialect.maker == Maker::Anthropic;
    endpoint.max_tokens_field = endpoint.max_tokens_field.or(is_openai.then_some(MaxTokensField::MaxCompletionTokens));
    // Servers that only imitate a protocol often never call a tool under a schema, and give no error.
    let takes_schema_beside_tools = match protocol {
        Protocol::OpenAiChat => is_openai,
        Protocol::OpenAiResponses => is_openai || gpt_version(id).is_some(),
        Protocol::Anthropic | Protocol::Bedrock => is_claude,
        Protocol::Gemini => dialect.signs_calls,
    };
    endpoint.output_schema.get_or_insert(if takes_schema_beside_tools {
        SchemaSupport::Always
    } else if host == "api.deepseek.com" {
        SchemaSupport::Never
    } else {
        SchemaSupport::WithoutTools
    });
    endpoint.cache_markers.get_or_insert(match protocol {
        Protocol::OpenAiChat => is_claude,
        Protocol::OpenAiResponses => has_cache_breakpoints(id),
        Protocol::Anthropic => true,
        Protocol::Gemini => false,
        Protocol::Bedrock => is_claude || id.contains("amazon.nova"),
    });
    endpoint.alternate_roles.get_or_insert(provider == "llamacpp");
    endpoint
}

/// Whether the model is GPT-5.6 or later, which caches a prompt only up to a breakpoint.
pub(super) fn has_cache_breakpoints(id: &str) -> bool {
    gpt_version(id) >= Some((5, 6))
}

/// The major and minor version in an id such as `gpt-6.2-sol`.
fn gpt_version(id: &str) -> Option<(u32, u32)> {
    let version = table::bare_id(id).strip_prefix("gpt-")?.split(['-', 'o']).next()?;
    let (major, minor) = version.split_once('.').unwrap_or((version, "0"));
    Some((major.parse().ok()?, minor.parse().ok()?))
}

/// Objects are merged, and anything else replaces what was there.
pub(super) fn merge(base: &mut Value, over: &Value) {
    match (base, over) {
        (Value::Object(base), Value::Object(over)) => {
            over.iter().for_each(|(name, value)| merge(base.entry(name).or_insert(Value::Null), value));
        }
        (base, over) => base.clone_from(over),
    }
}
