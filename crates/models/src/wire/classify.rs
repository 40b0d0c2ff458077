//! What a server's error means. Gateways mix the providers' shapes, so one reading serves all protocols.

use std::time::{Duration, SystemTime};

use keelwork_core::model::ModelErrorKind as Kind;
use keelwork_support::http::reqwest::header::HeaderMap;
use serde_json::Value;

use super::{Fault, request_id};

const QUOTA: &[&str] = &[
    "insufficient_quota",
    "billing_error",
    "billing_hard_limit",
    "billing_not_active",
    "credit balance is too low",
    "insufficient balance",
    "insufficient credits",
    "usage_limit_reached",
    "specified api usage limits",
    "spending cap",
];
const DAILY: &[&str] = &["perday", "per-day", "per day"];
const OVERFLOW: &[&str] = &[
    "context_length_exceeded",
    "exceed_context_size",
    "context length",
    "context window",
    "context size",
    "context limit",
    "prompt is too long",
    "prompt too long",
    "input is too long",
    "maximum prompt length",
    "maximum model length",
    "exceeds the maximum number of tokens",
    "exceeded model token limit",
    "reduce the length of the messages",
];
const AUTH: &[&str] = &[
    "api_key_invalid",
    "invalid_api_key",
    "api key not valid",
    "api key expired",
    "incorrect api key",
    "authentication_error",
    "permission_error",
    "unauthenticated",
    "permission_denied",
];
const BLOCKED: &[&str] = &[
    "content_filter",
    "content_policy",
    "content management policy",
    "content exists risk",
    "invalid_prompt",
    "flagged",
];
/// The codes and types of a stop by a provider's safety checks. They hold whatever status comes with them.
const SAFETY_STOP: &[&str] =
    &["_policy", "policy_violation", "content_filter", "safety", "moderation", "prohibited_content"];
/// These count only as whole words, so that the name of a tool or a model does not.
const MEDIA_WORDS: &[&str] = &[
    "image",
    "images",
    "image_url",
    "input_image",
    "inline_data",
    "multimodal",
    "multi-modal",
    "vision",
    "pdf",
    "pdfs",
    "document",
    "documents",
    "file",
    "files",
    "file_data",
    "input_file",
    "audio",
    "input_audio",
];
/// The last is how a text-only model on Groq refuses the list that an image comes in.
const MEDIA: &[&str] = &[
    "invalid_file",
    "unsupported_file",
    "content[].type",
    "invalid message format",
    "invalid_image",
    "unsupported_image",
    "image_parse_error",
    "image_too_large",
    "mime type",
    "payload size",
    "content must be a string",
];
/// The fault is in a schema, whose tools and properties may have any name.
const SCHEMA: &[&str] = &[
    "invalid schema",
    "input_schema",
    "tools[",
    "function_declarations",
    "response_format",
    "response mime type",
    "response_mime_type",
];
/// The model wrote something that its server could not use. Sampling again often mends that.
const BAD_SAMPLE: &[&str] = &["tool_use_failed", "output_parse_failed", "json_validate_failed"];
const RATE: &[&str] = &["rate_limit", "rate limit", "resource_exhausted", "too_many_requests"];
const OVERLOADED: &[&str] = &["overloaded", "unavailable", "slow_down"];
const INVALID: &[&str] = &["invalid_", "not_found", "badrequest", "failed_precondition"];

impl Fault {
    /// The fault in a response whose status is not one of success.
    pub(crate) fn from_response(status: u16, headers: &HeaderMap, body: &str, sent_media: bool) -> Self {
        let header = |name: &str| headers.get(name).and_then(|value| value.to_str().ok()).map(str::trim);
        if (300..400).contains(&status) {
            let place = header("location").and_then(|url| url.split(['?', '#']).next()).unwrap_or("nowhere");
            return Self::new(Kind::InvalidRequest, format!("HTTP {status}: redirected to {place}"))
                .remedy("redirects are not followed, so set the endpoint's `url` to the final address")
                .accepted(false);
        }
        let date = || httpdate::parse_http_date(header("retry-after")?).ok();
        let wait = header("retry-after-ms").and_then(|millis| seconds(millis, 1e-3));
        let wait = wait.or_else(|| seconds(header("retry-after")?, 1.0));
        let wait = wait.or_else(|| Some(date()?.duration_since(SystemTime::now()).unwrap_or_default()));
        let mut fault = classify(Some(status), request_id(headers), body, sent_media).wait(wait);
        if status == 400 && body.contains("v1/responses") {
            fault = fault.remedy(r#"set `protocol = "openai-responses"` for the endpoint"#);
        }
        match header("x-should-retry") {
            Some("false") => fault.retryable(false),
            Some("true") if fault.is(Kind::InvalidRequest) => fault.retryable(true),
            _ if status == 404 => fault.remedy("check the model's name, and the endpoint's `url` and `protocol`"),
            _ => fault,
        }
    }

    /// The fault in an error that arrived in the body of a successful response.
    pub(crate) fn from_event(event: &str, sent_media: bool) -> Self {
        classify(None, None, event, sent_media)
    }
}

fn seconds(number: &str, unit: f64) -> Option<Duration> {
    let amount = number.parse::<f64>().ok().filter(|amount| *amount >= 0.0)?;
    Some(Duration::from_millis((amount * unit * 1e3).round() as u64))
}

fn classify(status: Option<u16>, request_id: Option<&str>, body: &str, sent_media: bool) -> Fault {
    let parsed: Value = serde_json::from_str(body).unwrap_or_default();
    let outer = parsed.get(0).unwrap_or(&parsed);
    let error = outer.get("error").filter(|error| !error.is_null()).unwrap_or(outer);
    let places = [error, &error["message"], &error["detail"], &outer["message"], &outer["Message"]];
    let message = places.into_iter().find_map(Value::as_str);
    let mut message =
        message.map_or_else(|| if parsed.is_null() { page_text(body) } else { error.to_string() }, Into::into);
    // A router passes on what the provider behind it said.
    if let Some(inner) = error["metadata"]["raw"].as_str() {
        message = format!("{message}: {inner}");
    }
    let labels = ["type", "code", "status", "param", "details"].map(|field| error[field].to_string()).join(" ");
    let labels = labels.to_lowercase();
    // Whether to send the request again without opaque data is decided from the text.
    if labels.contains("invalid_encrypted_content") {
        message = format!("invalid encrypted content: {message}");
    }
    let own_status = ["code", "status"].into_iter().find_map(|field| match &error[field] {
        Value::String(digits) => digits.parse().ok(),
        other => other.as_u64().and_then(|code| u16::try_from(code).ok()),
    });
    let own_status = own_status.filter(|code| (400..600).contains(code));
    let details = error["details"].as_array().into_iter().flatten();
    let wait = details.filter_map(|detail| seconds(detail["retryDelay"].as_str()?.strip_suffix('s')?, 1.0)).next();
    let codes = format!("{} {}", error["type"], error["code"]).to_lowercase();
    let kind = match kind_of(status.or(own_status), &labels, &message.to_lowercase(), sent_media) {
        // The conversation can go on without the image.
        Kind::ImageRejected if codes.contains("image") => Kind::ImageRejected,
        _ if SAFETY_STOP.iter().any(|word| codes.contains(word)) => Kind::Blocked,
        kind => kind,
    };
    // Which parameter to leave out of another attempt is decided from the text.
    if let Some(parameter) = error["param"].as_str().filter(|parameter| !message.contains(parameter)) {
        message = format!("{} (parameter `{parameter}`)", message.trim_end_matches('.'));
    }
    if let Some(id) = request_id {
        message = format!("{} (request {id})", message.trim_end_matches('.'));
    }
    let text = match status {
        Some(status) if message.trim().is_empty() => format!("HTTP {status}"),
        Some(status) => format!("HTTP {status}: {message}"),
        None => message,
    };
    // An error stands in place of the reply, unless it is about what the model wrote. The reader knows if output came
    // before it.
    let was_sampled = BAD_SAMPLE.iter().any(|label| labels.contains(label));
    Fault::new(kind, text).wait(wait).accepted(was_sampled)
}

/// `labels` are the error's machine-readable fields. Both they and `message` are in lower case.
fn kind_of(status: Option<u16>, labels: &str, message: &str, sent_media: bool) -> Kind {
    let labelled = |phrases: &[&str]| phrases.iter().any(|phrase| labels.contains(phrase));
    let says = |phrases: &[&str]| labelled(phrases) || phrases.iter().any(|phrase| message.contains(phrase));
    // Some servers give a 500 for a request that they can never take.
    let rejected = matches!(status, None | Some(400 | 404 | 413 | 415 | 422 | 500));
    // An agent gives up rejected media for good, so any other explanation comes first.
    let may_pass =
        status == Some(500) && ["internal", "try again", "retry", "temporar"].iter().any(|it| message.contains(it));
    let may_be_media = rejected && sent_media && !may_pass && !says(RATE) && !says(&["overloaded"]) && !says(SCHEMA);
    let is_gap = |c: char| !c.is_alphanumeric() && c != '_' && c != '-';
    let names_media = || labels.split(is_gap).chain(message.split(is_gap)).any(|word| MEDIA_WORDS.contains(&word));
    match status {
        _ if labelled(BAD_SAMPLE) => Kind::Server,
        _ if says(QUOTA) => Kind::Quota,
        Some(402) => Kind::Quota,
        Some(429) if says(DAILY) => Kind::Quota,
        Some(429) if says(&["overloaded"]) => Kind::Overloaded,
        Some(429) => Kind::RateLimited,
        _ if rejected && says(OVERFLOW) => Kind::ContextOverflow,
        Some(413) if may_be_media && !says(&["token"]) => Kind::ImageRejected,
        // A request that is larger than a minute's allowance of tokens is not helped by waiting.
        Some(413) => Kind::ContextOverflow,
        _ if rejected && says(&["request_too_large"]) => Kind::ContextOverflow,
        _ if may_be_media && (says(MEDIA) || names_media()) => Kind::ImageRejected,
        None | Some(400 | 403) if says(BLOCKED) => Kind::Blocked,
        Some(401 | 403 | 407) => Kind::Auth,
        None | Some(400) if says(AUTH) => Kind::Auth,
        Some(503 | 529) => Kind::Overloaded,
        // Bedrock gives 424 for a fault in the model behind it.
        Some(408 | 409 | 424 | 500..) => Kind::Server,
        Some(_) => Kind::InvalidRequest,
        None if says(RATE) => Kind::RateLimited,
        None if says(OVERLOADED) => Kind::Overloaded,
        None if labelled(INVALID) => Kind::InvalidRequest,
        None => Kind::Server,
    }
}

/// The title of an HTML page, or else all of `body`.
pub(super) fn page_text(body: &str) -> String {
    let title = body.split_once("<title>").and_then(|(_, rest)| rest.split_once("</title>"));
    title.map_or(body, |(title, _)| title).to_owned()
}
