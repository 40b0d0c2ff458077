//! The JSON objects that hold the fields of more than one type, as they are read.
//!
//! Serde reads `flatten` and `tag` by copying the object into a buffer first, which is slow to run and to compile.
//!
//! Each value is built here with all its fields named, so a field that is added to a type does not compile until its
//! twin reads it. The test `stored_forms` holds the two to the same JSON.

use std::sync::Arc;

use serde::Deserialize;
use serde_json::Value;

use crate::budget::{Allowance, Share};
use crate::event::{SettledStatus, Settlement, ToolReconciled, TurnSettings};
use crate::message::{Image, ImageFormat, Opaque, Part, Text, ToolCall};
use crate::model::{Effort, ModelChoice, ModelSettings, ToolChoice};
use crate::{BlobId, CallId, Usd};

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum PartType {
    Text,
    Reasoning,
    ToolCall,
    Image,
    Opaque,
}

/// A new kind of part does not compile until it can be read.
const _: fn(&Part) -> PartType = |part| match part {
    Part::Text(_) => PartType::Text,
    Part::Reasoning(_) => PartType::Reasoning,
    Part::ToolCall(_) => PartType::ToolCall,
    Part::Image(_) => PartType::Image,
    Part::Opaque(_) => PartType::Opaque,
};

/// Released readers parse each of these fields in a part of any kind, so a name must keep one type in all kinds.
#[derive(Deserialize)]
pub(crate) struct AnyPart {
    r#type: PartType,
    text: Option<String>,
    source: Option<Arc<str>>,
    opaque: Option<Opaque>,
    id: Option<CallId>,
    name: Option<Arc<str>>,
    #[serde(default)]
    arguments: Value,
    blob: Option<BlobId>,
    media_type: Option<ImageFormat>,
    width: Option<u32>,
    height: Option<u32>,
    provider: Option<Arc<str>>,
    #[serde(default)]
    data: Value,
}

impl TryFrom<AnyPart> for Part {
    type Error = &'static str;

    fn try_from(part: AnyPart) -> Result<Self, Self::Error> {
        let AnyPart { source, opaque, .. } = part;
        Ok(match part.r#type {
            PartType::Text | PartType::Reasoning => {
                let text = Text { text: part.text.ok_or("missing field `text`")?, source, opaque };
                if matches!(part.r#type, PartType::Text) { Self::Text(text) } else { Self::Reasoning(text) }
            }
            PartType::ToolCall => Self::ToolCall(ToolCall {
                id: part.id.ok_or("missing field `id`")?,
                name: part.name.ok_or("missing field `name`")?,
                arguments: Arc::new(part.arguments),
                opaque,
            }),
            PartType::Image => Self::Image(Image::stored(
                part.blob.ok_or("missing field `blob`")?,
                part.media_type.ok_or("missing field `media_type`")?,
                part.width.ok_or("missing field `width`")?,
                part.height.ok_or("missing field `height`")?,
            )),
            PartType::Opaque => {
                Self::Opaque(Opaque { provider: part.provider.ok_or("missing field `provider`")?, data: part.data })
            }
        })
    }
}

#[derive(Deserialize)]
pub(crate) struct Settings {
    model: Option<ModelChoice>,
    effort: Option<Effort>,
    temperature: Option<f64>,
    max_output_tokens: Option<u32>,
    tool_choice: Option<ToolChoice>,
    max_steps: Option<u32>,
    tools: Option<Vec<String>>,
    output_schema: Option<Arc<Value>>,
    max_prompt_tokens: Option<u64>,
    max_cost_usd: Option<Usd>,
    max_time_ms: Option<u64>,
}

impl From<Settings> for TurnSettings {
    fn from(flat: Settings) -> Self {
        let Settings { model, effort, temperature, max_output_tokens, tool_choice, .. } = flat;
        let Settings { max_steps, tools, output_schema, max_prompt_tokens, max_cost_usd, max_time_ms, .. } = flat;
        let model = ModelSettings { model, effort, temperature, max_output_tokens, tool_choice };
        Self { model, max_steps, tools, output_schema, max_prompt_tokens, max_cost_usd, max_time_ms }
    }
}

#[derive(Deserialize)]
pub(crate) struct Reconciled {
    call: CallId,
    status: SettledStatus,
    evidence: String,
    #[serde(default)]
    untrusted: bool,
}

impl From<Reconciled> for ToolReconciled {
    fn from(Reconciled { call, status, evidence, untrusted }: Reconciled) -> Self {
        Self { call, settlement: Settlement { status, evidence, untrusted } }
    }
}

#[derive(Deserialize)]
pub(crate) struct Shared {
    call: CallId,
    prompt_tokens: Option<u64>,
    cost_usd: Option<Usd>,
}

impl From<Shared> for Share {
    fn from(Shared { call, prompt_tokens, cost_usd }: Shared) -> Self {
        Self { call, allowance: Allowance { prompt_tokens, cost_usd } }
    }
}
