//! A request's body, put together from pieces that were each encoded once.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::{borrow::Cow, collections::VecDeque, ops::Range, sync::Arc};

use bytes::Bytes;
use keelwork_core::message::{Message, MessageBody, Part};
use keelwork_core::model::{Effort, ModelRequest, ModelSettings, ToolChoice};
use parking_lot::Mutex;
use serde_json::Value;

use super::{Codec, Dialect, Json, Transcript, Wire};
use crate::{Endpoint, MaxTokensField, Modality, ModelInfo, Protocol, SchemaSupport};

/// How many combinations of system prompt, settings and output schema a model keeps encoded.
const MAX_HEADS: usize = 16;
/// An allocator gives a buffer of this size back to the system, and a new one costs a fault for each page.
const SPARE_BYTES: Range<usize> = 64 << 10..8 << 20;

/// One model on one endpoint, as its protocol sees it.
pub(crate) struct Target {
    /// `provider:id`
    pub name: Arc<str>,
    pub info: ModelInfo,
    pub(super) id: String,
    pub(super) endpoint: Endpoint,
    pub(super) wire: &'static dyn Wire,
    pub(super) dialect: Dialect,
    /// Tells this dialect's encodings from others in a memo.
    key: u64,
    /// The items of `body.tools`.
    server_tools: Box<[u8]>,
    heads: Mutex<VecDeque<Arc<Head>>>,
    /// The last large body, whose buffer serves again once it has been sent.
    spare: Mutex<Bytes>,
}

/// A body, ready to be sent as often as need be.
pub(crate) struct Encoded {
    pub body: Bytes,
    pub has_images: bool,
}

/// What a request asks for, apart from its tools and conversation.
pub(super) struct Ask<'a> {
    /// It states the output schema if the server is not to enforce that.
    pub system: Cow<'a, str>,
    pub effort: Option<Effort>,
    pub temperature: Option<f64>,
    pub max_output_tokens: Option<u32>,
    /// `None` if there are no tools.
    pub tool_choice: Option<&'a ToolChoice>,
    /// The output schema in the protocol's form, if the server is to enforce it.
    pub format: Option<Value>,
    /// The conversation is in the middle of a tool round that began without this provider's reasoning.
    pub unsigned_round: bool,
}

/// The start of a body, and what it was made from.
struct Head {
    source: (Arc<str>, ModelSettings, Option<Arc<Value>>, [bool; 2]),
    /// An object that lacks its closing brace.
    parameters: Box<[u8]>,
    system: Box<[u8]>,
}

struct EncodedTool(Box<[u8]>);

/// A body under construction.
pub(super) struct Pieces(Vec<u8>);

impl Pieces {
    pub(super) fn raw(&mut self, json: &(impl AsRef<[u8]> + ?Sized)) {
        self.0.extend_from_slice(json.as_ref());
    }

    /// Adds an item of an array, after a comma unless it is the first. Nothing is no item.
    pub(super) fn item(&mut self, json: &(impl AsRef<[u8]> + ?Sized)) {
        if !json.as_ref().is_empty() {
            if self.0.last() != Some(&b'[') {
                self.0.push(b',');
            }
            self.raw(json);
        }
    }
}

impl Target {
    /// `endpoint` names its protocol, and `host` is its server's.
    pub(crate) fn new(
        codec: Codec,
        provider: &str,
        id: &str,
        host: &str,
        endpoint: &Endpoint,
        info: ModelInfo,
    ) -> Self {
        let name = format!("{provider}:{id}").into();
        let protocol = endpoint.protocol.unwrap_or_default();
        let id = id.strip_prefix("models/").filter(|_| protocol == Protocol::Gemini).unwrap_or(id);
        let images = info.modalities.as_ref().is_none_or(|all| all.contains(&Modality::Image));
        let dialect = Dialect::new(provider, id, host, endpoint, images);

        let mut endpoint = endpoint.clone();
        let is_openai = host == "api.openai.com" || host.ends_with(".azure.com");
        endpoint.max_tokens_field =
            endpoint.max_tokens_field.or(is_openai.then_some(MaxTokensField::MaxCompletionTokens));
        endpoint.output_schema.get_or_insert(match protocol {
            Protocol::OpenAiChat if host == "api.deepseek.com" => SchemaSupport::Never,
            Protocol::OpenAiChat if !is_openai => SchemaSupport::WithoutTools,
            Protocol::Gemini if !dialect.signs_calls => SchemaSupport::WithoutTools,
            _ => SchemaSupport::Always,
        });
        let mut server_tools = Json::default();
        for tool in endpoint.body.remove("tools").iter().filter_map(Value::as_array).flatten() {
            server_tools.item("").value(tool);
        }
        let (key, server_tools) =
            (BuildHasherDefault::<DefaultHasher>::new().hash_one(&dialect), server_tools.finish());
        let (heads, spare) = Default::default();
        Self { name, info, id: id.into(), endpoint, wire: codec.0, dialect, key, server_tools, heads, spare }
    }

    /// What is added to the base URL.
    pub(crate) fn path(&self) -> String {
        self.wire.path(self)
    }

    pub(crate) fn streams(&self) -> bool {
        self.endpoint.stream != Some(false)
    }

    /// The body for `request`. The conversation comes last, so that each step's body extends the one before.
    pub(crate) fn encode(&self, request: &ModelRequest) -> Encoded {
        let head = self.head(request);
        let mut transcript = request.messages.memo().get_or_insert_with(self.key, Mutex::<Transcript>::default).lock();
        transcript.follow(&request.messages, self.wire, &self.dialect);
        let tools = request.tools.iter().map(|tool| {
            let encode = || {
                let mut out = Json::default();
                self.wire.tool(tool, &mut out);
                EncodedTool(out.finish())
            };
            &*tool.memo().get_or_insert_with(self.endpoint.protocol.unwrap_or_default() as u64, encode).0
        });
        let tools: Vec<_> = tools.collect();

        let fixed = [&*head.parameters, &head.system, &self.server_tools].into_iter().chain(tools.iter().copied());
        let mut out = Pieces(self.buffer(fixed.map(|piece| piece.len() + 80).sum::<usize>() + transcript.size()));
        out.raw(&head.parameters);
        if !tools.is_empty() || !self.server_tools.is_empty() {
            out.raw(r#""tools":["#);
            out.item(&self.server_tools);
            self.wire.tools(self, &tools, &mut out);
            out.raw("],");
        }
        self.wire.conversation(self, &head.system, &transcript.fragments(), &mut out);
        out.raw("}");
        let body = Bytes::from(out.0);
        if SPARE_BYTES.contains(&body.len()) {
            *self.spare.lock() = body.clone();
        }
        Encoded { body, has_images: transcript.has_images() }
    }

    /// An empty buffer with room for `size` bytes.
    fn buffer(&self, size: usize) -> Vec<u8> {
        let spare = SPARE_BYTES.contains(&size).then(|| std::mem::take(&mut *self.spare.lock()));
        let mut buffer = spare.and_then(|spare| spare.try_into_mut().ok()).map(Vec::from).unwrap_or_default();
        buffer.clear();
        buffer.reserve(size);
        buffer
    }

    fn head(&self, request: &ModelRequest) -> Arc<Head> {
        let ModelRequest { system, settings, output_schema, .. } = request;
        let has_tools = !request.tools.is_empty();
        let flags = [has_tools, settings.effort.is_some() && self.is_in_unsigned_round(&request.messages)];
        let fits = |head: &&Arc<Head>| {
            let source = &head.source;
            source.3 == flags && source.0 == *system && source.1 == *settings && source.2 == *output_schema
        };
        if let Some(head) = self.heads.lock().iter().find(fits) {
            return head.clone();
        }

        let tool_choice = settings.tool_choice.as_ref().filter(|_| has_tools);
        let may_call = has_tools && tool_choice != Some(&ToolChoice::None);
        let enforced = match self.endpoint.output_schema {
            Some(SchemaSupport::Never) => false,
            Some(SchemaSupport::WithoutTools) => !may_call,
            _ => true,
        };
        let format = output_schema.as_deref().filter(|_| enforced).and_then(|schema| self.wire.format(schema));
        let ask = Ask {
            system: with_schema(system, output_schema.as_deref().filter(|_| format.is_none()), may_call),
            effort: settings.effort,
            temperature: settings.temperature.filter(|temperature| temperature.is_finite()),
            max_output_tokens: settings.max_output_tokens,
            tool_choice,
            format,
            unsigned_round: flags[1],
        };
        let mut fields = self.wire.parameters(self, &ask);
        merge(&mut fields, &self.endpoint.body.clone().into());
        let (mut parameters, mut prompt) = (Json::default(), Json::default());
        parameters.raw("{");
        for (name, value) in fields.as_object().into_iter().flatten().filter(|(_, value)| !value.is_null()) {
            parameters.value(name).raw(":").value(value).raw(",");
        }
        if !ask.system.trim().is_empty() {
            prompt.text(&ask.system);
        }
        let source = (system.clone(), settings.clone(), output_schema.clone(), flags);
        let head = Arc::new(Head { source, parameters: parameters.finish(), system: prompt.finish() });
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

fn with_schema<'a>(system: &'a str, schema: Option<&Value>, may_call: bool) -> Cow<'a, str> {
    let Some(schema) = schema else { return system.into() };
    let gap = if system.is_empty() { "" } else { "\n\n" };
    let answer = if may_call { "Use tools as needed. Then give your final answer" } else { "Answer" };
    format!("{system}{gap}{answer} as JSON alone, matching this JSON Schema: {schema}").into()
}

/// Objects are merged, and anything else replaces what was there.
fn merge(base: &mut Value, over: &Value) {
    match (base, over) {
        (Value::Object(base), Value::Object(over)) => {
            over.iter().for_each(|(name, value)| merge(base.entry(name).or_insert(Value::Null), value));
        }
        (base, over) => base.clone_from(over),
    }
}

/// What OpenAI's two protocols call an effort.
pub(super) fn effort_name(effort: Effort) -> &'static str {
    match effort {
        Effort::None => "none",
        Effort::Low => "low",
        Effort::High => "high",
        _ => "medium",
    }
}
