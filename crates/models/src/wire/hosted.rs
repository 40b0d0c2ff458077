//! Tools that the provider runs: which a route has, and what a reply shows of them.

use std::{collections::BTreeSet, ops::Range};

use keelwork_core::hosted::{self, Citation, HostedCall, HostedStatus, HostedSupport, HostedTool};
use keelwork_core::message::{AssistantMessage, Part};
use keelwork_core::{Result, Usd, model::ModelRequest};
use keelwork_support::options::CHAT_SEARCH_FIELDS;
use serde_json::Value;

use super::{Dialect, Draft, Target};
use crate::{Price, Protocol};

/// The most bytes of a call's input or output that are kept for showing.
const MAX_SHOWN: usize = 16 << 10;
/// The most citations of one text, and the most sources of one call.
const MAX_SOURCES: usize = 256;
/// Stands for all of a text whose length is not known yet.
pub(super) const WHOLE_TEXT: Range<usize> = 0..usize::MAX;

/// The tools of `protocol`, at the providers' list prices unless `price` has others.
pub(super) fn support(protocol: Protocol, dialect: &Dialect, price: Option<&Price>) -> HostedSupport {
    let mut support = HostedSupport::default();
    let (search_cents, container_cents) = match protocol {
        // Anthropic bills containers by the hour, which no reply reports.
        Protocol::Anthropic => (1.0, 0),
        Protocol::OpenAiResponses => (1.0, 3),
        Protocol::Gemini if dialect.signs_calls => (1.4, 0),
        Protocol::Gemini => (3.5, 0),
        Protocol::OpenAiChat | Protocol::Bedrock => return support,
    };
    support.web_search = price.and_then(|price| price.web_search).or(Usd::try_from(search_cents / 100.0).ok());
    support.code_execution = price.and_then(|price| price.container).or(Some(Usd::from_cents(container_cents)));
    support.limits_domains = protocol != Protocol::Gemini;
    support
}

/// Words in the ids of models that search by themselves, such as `gpt-5-search-api` and `groq/compound`.
const SEARCHING_MODELS: [&str; 4] = ["compound", "online", "search", "sonar"];

impl Target {
    /// Refuses hosted tools that this model cannot be given.
    pub(crate) fn check_hosted(&self, request: &ModelRequest) -> Result<()> {
        let Some(first) = request.hosted_tools.iter().next() else { return Ok(()) };
        let name = &self.name;
        self.hosted.check(name, &request.hosted_tools)?;
        let is_old_gemini = self.endpoint.protocol == Some(Protocol::Gemini) && !self.dialect.signs_calls;
        if is_old_gemini && !request.tools.is_empty() {
            return Err(hosted::unsupported(format!(
                "{name} cannot combine the hosted tool `{first}` with other tools; \
                 use Gemini 3 or later, or remove the other tools"
            )));
        }
        let is_taken = |hosted: &HostedTool| request.tools.iter().any(|tool| tool.name() == hosted.name());
        match request.hosted_tools.iter().find(is_taken) {
            Some(tool) => Err(hosted::unsupported(format!(
                "`{tool}` is the name of both a hosted tool and a regular tool; remove one"
            ))),
            None => Ok(()),
        }
    }

    /// Whether the endpoint's `body` or the model's id has a Chat server search without being asked in the request.
    pub(super) fn may_search_unseen(&self) -> bool {
        let is_asked = CHAT_SEARCH_FIELDS.iter().any(|field| self.endpoint.body.contains_key(*field));
        let is_chat = self.endpoint.protocol.unwrap_or_default() == Protocol::OpenAiChat;
        let always_searches = self.id.split(['-', '/', ':']).any(|word| SEARCHING_MODELS.contains(&word));
        is_chat && (is_asked || !self.server_tools.is_empty() || always_searches)
    }
}

/// What hosted tools have done in a reply so far.
#[derive(Default)]
pub(super) struct Activity {
    pub calls: Vec<HostedCall>,
    /// Something shows that the model read outside content, even if no call does.
    pub is_untrusted: bool,
    /// The searches that are billed.
    pub searches: u32,
    /// The containers that were started and are billed.
    pub containers: BTreeSet<String>,
    /// Gemini: the queries, and the pages to which later chunks refer by their place.
    pub queries: BTreeSet<String>,
    pub pages: Vec<Citation>,
}

impl Activity {
    /// Gives `reply`, which has its parts and tokens, the rest. If `tools_were_offered`, a block that we do not know
    /// may be the result of one.
    pub(super) fn finish(self, reply: &mut AssistantMessage, tools_were_offered: bool) {
        let has_unknown = || reply.parts.iter().any(|part| matches!(part, Part::Opaque(_)));
        reply.untrusted = self.is_untrusted || !self.calls.is_empty() || (tools_were_offered && has_unknown());
        reply.hosted_calls = self.calls;
        if let Some(usage) = &mut reply.usage {
            usage.web_searches = self.searches;
            usage.containers = self.containers.len().try_into().unwrap_or(u32::MAX);
        }
    }
}

impl Draft<'_> {
    /// Takes what `block`, one of the provider's own, says of a hosted call.
    pub(super) fn note_block(&mut self, place: usize) {
        if let Some(call) = self.target.wire.hosted_call(&self.blocks[place].opaque) {
            self.note_call(call);
        }
    }

    /// Adds `news` to the call that it is about, and tells the observer. A result with no id is for the last open call.
    pub(super) fn note_call(&mut self, mut news: HostedCall) {
        news.input.truncate(news.input.floor_char_boundary(MAX_SHOWN));
        news.output.truncate(news.output.floor_char_boundary(MAX_SHOWN));
        news.sources.retain(|url| is_web_address(url));
        news.sources.truncate(MAX_SOURCES);
        let calls = &mut self.hosted.calls;
        let known = calls.iter().rposition(|call| match news.id.as_str() {
            "" => news.status != HostedStatus::Started && call.status == HostedStatus::Started,
            id => call.id == id,
        });
        let Some(known) = known else {
            if news.id.is_empty() {
                news.id = format!("hosted_{}", calls.len() + 1);
            }
            self.observer.hosted(&news);
            return calls.push(news);
        };
        let call = &mut calls[known];
        news.id.clone_from(&call.id);
        news.tool.clone_from(&call.tool);
        if news.input.is_empty() {
            news.input.clone_from(&call.input);
        }
        if news != *call {
            self.observer.hosted(&news);
            *call = news;
        }
    }

    /// Adds a citation to the text at `place`.
    pub(super) fn cite(&mut self, place: usize, citation: Citation) {
        self.hosted.is_untrusted = true;
        let citations = &mut self.blocks[place].citations;
        // Hosts make links of these.
        if is_web_address(&citation.url) && citations.len() < MAX_SOURCES && !citations.contains(&citation) {
            citations.push(citation);
        }
    }
}

fn is_web_address(url: &str) -> bool {
    (url.starts_with("https://") || url.starts_with("http://")) && !url.contains(char::is_control)
}

/// `citations` with spans that lie within `text`, between characters.
pub(super) fn within(text: &str, mut citations: Vec<Citation>) -> Vec<Citation> {
    for Citation { span, .. } in &mut citations {
        span.end = text.floor_char_boundary(span.end);
        span.start = text.floor_char_boundary(span.start.min(span.end));
    }
    citations
}

/// The string in `value`, or an empty one.
pub(super) fn string(value: &Value) -> String {
    value.as_str().unwrap_or_default().to_owned()
}

/// The items of `value`, or none.
pub(super) fn items(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

/// The strings among `values` that are not empty, a line each.
pub(super) fn joined<'a>(values: impl IntoIterator<Item = &'a Value>) -> String {
    values.into_iter().filter_map(Value::as_str).filter(|text| !text.is_empty()).collect::<Vec<_>>().join("\n")
}

/// A `url_citation` of OpenAI's two protocols, which count the characters of `text`.
pub(super) fn url_citation(annotation: &Value, text: &str) -> Citation {
    let byte = |field: &str| Some(text.char_indices().nth(annotation[field].as_u64()?.try_into().ok()?)?.0);
    let span = byte("start_index").unwrap_or(0)..byte("end_index").unwrap_or(usize::MAX);
    let mut citation = Citation::new(string(&annotation["url"]), span);
    citation.title = string(&annotation["title"]);
    citation.quote = string(&annotation["content"]);
    citation
}
