//! A request's body, put together from pieces that were each encoded once.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::{borrow::Cow, collections::VecDeque, sync::Arc};

use bytes::Bytes;
use keelwork_core::message::{Message, MessageBody, Part};
use keelwork_core::model::{Effort, ModelRequest, ModelSettings, ToolChoice};
use parking_lot::Mutex;
use serde_json::Value;

use super::{Codec, Dialect, Json, Wire};
use crate::{Endpoint, MaxTokensField, Modality, ModelInfo, Protocol, SchemaSupport};

/// How many combinations of system prompt, settings and output schema a model keeps encoded.
const MAX_HEADS: usize = 16;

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

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Speaker {
    User,
    Assistant,
    Tool,
}

/// One message in one dialect: items of a JSON array, with commas between them.
pub(super) struct Fragment {
    pub speaker: Speaker,
    pub items: Box<[u8]>,
    /// Items that must wait until all results of the batch are given.
    pub late: Box<[u8]>,
    /// Takes its place if the user speaks before the model does again.
    interrupted: Option<Box<Fragment>>,
    has_images: bool,
    /// It was made while an image's bytes were not loaded.
    provisional: bool,
}

struct EncodedTool(Box<[u8]>);

/// A body as a list of slices, so that it can be copied once into a buffer of the right size.
pub(super) struct Pieces<'a> {
    slices: Vec<&'a [u8]>,
    at_first_item: bool,
}

impl<'a> Pieces<'a> {
    pub(super) fn raw(&mut self, json: &'a (impl AsRef<[u8]> + ?Sized)) {
        self.slices.push(json.as_ref());
        self.at_first_item = json.as_ref().ends_with(b"[");
    }

    /// Adds an item of an array, after a comma unless it is the first. Nothing is no item.
    pub(super) fn item(&mut self, json: &'a (impl AsRef<[u8]> + ?Sized)) {
        if !json.as_ref().is_empty() {
            if !self.at_first_item {
                self.slices.push(b",");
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
        Self { name, info, id: id.into(), endpoint, wire: codec.0, dialect, key, server_tools, heads: Mutex::default() }
    }

    /// What is added to the base URL.
    pub(crate) fn path(&self) -> String {
        self.wire.path(self)
    }

    pub(super) fn streams(&self) -> bool {
        self.endpoint.stream != Some(false)
    }

    /// The body for `request`. The conversation comes last, so that each step's body extends the one before.
    pub(crate) fn encode(&self, request: &ModelRequest) -> Encoded {
        let head = self.head(request);
        let mut messages = Vec::with_capacity(request.messages.len());
        messages.extend(request.messages.iter().map(|message| self.fragment(message)));
        let mut user_is_next = false;
        for message in messages.iter_mut().rev() {
            let fragment = *message;
            if let Some(interrupted) = fragment.interrupted.as_deref().filter(|_| user_is_next) {
                *message = interrupted;
            }
            if fragment.speaker != Speaker::Tool && !message.items.is_empty() {
                user_is_next = fragment.speaker == Speaker::User;
            }
        }
        // A reply can be empty, or hold only what belongs to another provider.
        messages.retain(|message| !message.items.is_empty());
        let tools = request.tools.iter().map(|tool| {
            let encode = || {
                let mut out = Json::default();
                self.wire.tool(tool, &mut out);
                EncodedTool(out.finish())
            };
            &*tool.memo().get_or_insert_with(self.endpoint.protocol.unwrap_or_default() as u64, encode).0
        });
        let tools: Vec<_> = tools.collect();

        let slices = Vec::with_capacity(4 * messages.len() + 2 * tools.len() + 24);
        let mut out = Pieces { slices, at_first_item: false };
        out.raw(&head.parameters);
        if !tools.is_empty() || !self.server_tools.is_empty() {
            out.raw(r#""tools":["#);
            out.item(&self.server_tools);
            self.wire.tools(self, &tools, &mut out);
            out.raw("],");
        }
        self.wire.conversation(self, &head.system, &messages, &mut out);
        out.raw("}");
        Encoded { body: out.slices.concat().into(), has_images: messages.iter().any(|message| message.has_images) }
    }

    fn fragment<'a>(&self, message: &'a Message) -> &'a Fragment {
        let unloaded = || message.parts().images().filter(|image| image.content().is_none()).count();
        let encode = || {
            let text =
                message.parts().iter().map(|part| if let Part::Text(text) = part { text.text.len() } else { 128 });
            let (mut items, mut late) = (Json::with_capacity(text.sum::<usize>() + 128), Json::default());
            let provisional = unloaded() > 0;
            self.wire.message(&self.dialect, message.body(), &mut items, &mut late);
            let speaker = match message.body() {
                MessageBody::User(_) => Speaker::User,
                MessageBody::Assistant(_) => Speaker::Assistant,
                MessageBody::Tool(_) => Speaker::Tool,
            };
            let has_images = self.dialect.images(message.parts()).next().is_some();
            let interrupted = match message.body() {
                MessageBody::Assistant(reply) => self.wire.interrupted(&self.dialect, reply),
                _ => None,
            };
            let interrupted = interrupted.map(|items| {
                Box::new(Fragment { speaker, items, late: Box::default(), interrupted: None, has_images, provisional })
            });
            Fragment { speaker, items: items.finish(), late: late.finish(), interrupted, has_images, provisional }
        };
        match message.memo().get_or_insert_with(self.key, encode) {
            fragment if fragment.provisional && unloaded() == 0 => message.memo().get_or_insert_with(!self.key, encode),
            fragment => fragment,
        }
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
            prompt.value(&ask.system);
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
