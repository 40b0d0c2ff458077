//! What Vertex and Azure add to a protocol. The rest of a request is checked as the protocol's own maker would get it.

use keelwork::models::Protocol;
use serde_json::json;

use super::{Seen, Verdict, check};

const PUBLISHERS: &str = "/v1/projects/shop/locations/europe-west4/publishers";

/// For the project `shop` in `europe-west4`.
pub(crate) fn check_vertex(seen: &Seen) -> Verdict {
    let no_route = || format!("no route {}", seen.target);
    let route = seen.target.strip_prefix(PUBLISHERS).ok_or_else(no_route)?;
    let mut plain = seen.clone();
    if let Some(rest) = route.strip_prefix("/google/models/") {
        plain.target = format!("/v1/models/{rest}");
        return check(Protocol::Gemini, &plain);
    }
    let claude = route.strip_prefix("/anthropic/models/").and_then(|rest| rest.split_once(':'));
    let (model, method) = claude.ok_or_else(no_route)?;
    let mut body = seen.json();
    demand!(method == if body["stream"] == true { "streamRawPredict" } else { "rawPredict" }, "the method fits");
    demand!(!model.contains('%') && body.get("model").is_none(), "the model is in the path alone, as it is spelt");
    let version = body.as_object_mut().unwrap().remove("anthropic_version");
    demand!(version == Some(json!("vertex-2023-10-16")), "the version is in the body");
    plain.target = "/v1/messages".into();
    plain.text = body.to_string();
    plain.headers.insert("anthropic-version".into(), "2023-06-01".into());
    check(Protocol::Anthropic, &plain)
}

pub(crate) fn check_azure(seen: &Seen) -> Verdict {
    demand!(seen.json().get("max_tokens").is_none(), "the output limit has its newer name");
    let mut plain = seen.clone();
    plain.target = seen.target.strip_prefix("/openai").ok_or_else(|| format!("no route {}", seen.target))?.into();
    check(if plain.target == "/v1/responses" { Protocol::OpenAiResponses } else { Protocol::OpenAiChat }, &plain)
}
