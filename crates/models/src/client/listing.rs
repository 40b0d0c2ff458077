//! Asking a server which models it has.

use keelwork_core::{Error, Result, model::ModelErrorKind};
use serde_json::Value;

use super::{Shared, Upstream};
use crate::{Modality, ModelInfo, Protocol, wire::Fault};

const MAX_LISTING: usize = 16 << 20;

/// Where servers put each fact, in the order of preference.
const CONTEXT_WINDOW: &[&str] = &[
    "/max_input_tokens",
    "/inputTokenLimit",
    "/context_window",
    "/context_length",
    "/max_context_length",
    "/max_model_len",
    "/meta/n_ctx",
];
const MAX_OUTPUT: &[&str] =
    &["/max_tokens", "/outputTokenLimit", "/max_completion_tokens", "/top_provider/max_completion_tokens"];
const TAKES_IMAGES: &[&str] = &["/capabilities/image_input/supported", "/capabilities/vision"];

impl Shared {
    /// Each model's `provider:id` and facts, in the server's order.
    pub(super) async fn list(&self, upstream: &Upstream) -> Result<Vec<(String, ModelInfo)>> {
        if let Some(cloud) = upstream.endpoint.cloud {
            let name = &upstream.name;
            let message = format!("`{cloud}` lists its models only in its own console; name one as `{name}:ID`");
            return Err(Error::new("config.invalid", message));
        }
        let url = upstream.url(match upstream.protocol() {
            Protocol::Anthropic => "/models?limit=1000",
            Protocol::Gemini => "/models?pageSize=1000",
            _ => "/models",
        })?;
        let body = self.send(upstream, &upstream.name, &url, None).await?.bytes(MAX_LISTING).await;
        let models = body.and_then(|body| {
            read(&body, upstream.protocol()).ok_or_else(|| {
                Fault::new(ModelErrorKind::InvalidRequest, format!("{url} did not return a list of models"))
                    .remedy("check the endpoint's `url` and `protocol`")
            })
        });
        let models = models.map_err(|fault| self.error(&upstream.name, fault))?;
        Ok(models.into_iter().map(|(id, info)| (format!("{}:{id}", upstream.name), info)).collect())
    }
}

fn read(body: &[u8], protocol: Protocol) -> Option<Vec<(String, ModelInfo)>> {
    let listing: Value = serde_json::from_slice(body).ok()?;
    // An Ollama with no model gives null for its list.
    let is_empty_list = (listing["object"] == "list").then(Vec::new);
    let Some(entries) = [&listing["data"], &listing["models"], &listing].into_iter().find_map(Value::as_array) else {
        return is_empty_list;
    };
    let models = entries.iter().filter_map(|entry| {
        let id = entry["id"].as_str().or(entry["name"].as_str())?;
        let id = id.strip_prefix("models/").filter(|_| protocol == Protocol::Gemini).unwrap_or(id);
        let methods = entry["supportedGenerationMethods"].as_array();
        let generates = methods.is_none_or(|methods| methods.contains(&"generateContent".into()));
        // Names are printed in terminals.
        (generates && !id.is_empty() && id.len() <= 512 && !id.contains(char::is_control))
            .then(|| (id.into(), facts(entry)))
    });
    Some(models.collect())
}

fn facts(entry: &Value) -> ModelInfo {
    let tokens = |places: &[&str]| {
        places.iter().find_map(|place| u32::try_from(entry.pointer(place)?.as_u64()?).ok().filter(|tokens| *tokens > 0))
    };
    let lists = |kind: &str| entry["architecture"]["input_modalities"].as_array().map(|all| all.contains(&kind.into()));
    let images = lists("image").or_else(|| TAKES_IMAGES.iter().find_map(|place| entry.pointer(place)?.as_bool()));
    ModelInfo {
        context_window: tokens(CONTEXT_WINDOW),
        max_output_tokens: tokens(MAX_OUTPUT),
        modalities: images.map(Modality::all),
        takes_pdfs: entry["capabilities"]["pdf_input"]["supported"].as_bool(),
        takes_audio: lists("audio"),
        ..ModelInfo::default()
    }
}
