//! Which media a route takes.

use keelwork_core::message::{MediaKind, MediaSupport, MediaType};

use super::Address;
use crate::{Modality, ModelInfo, Protocol};

/// Anthropic takes a request of 32 MB, and base64 adds a third.
const ANTHROPIC_MAX_BYTES: u64 = 22 << 20;
/// Bedrock takes a request of 20 MB.
const BEDROCK_MAX_BYTES: u64 = 14 << 20;
/// Providers whose Chat Completions have no part for a file, whatever the model.
const WITHOUT_PDFS: [&str; 4] = ["deepseek", "groq", "llamacpp", "ollama"];

/// The formats that both `protocol` and the model take. A model of which nothing is known is sent all that the protocol
/// can carry.
pub(super) fn support(protocol: Protocol, address: Address<'_>, info: &ModelInfo) -> MediaSupport {
    let takes_images = info.modalities.as_ref().is_none_or(|all| all.contains(&Modality::Image));
    // OpenRouter reads a PDF itself for a model that cannot. Elsewhere its pages are shown as pictures.
    let usually_takes_pdfs =
        address.host == "openrouter.ai" || (takes_images && !WITHOUT_PDFS.contains(&address.provider));
    // Few of Bedrock's models take audio.
    let is_unknown = info.modalities.is_none() && protocol != Protocol::Bedrock;
    let usually_takes_audio = is_unknown || (takes_images && address.id.contains("gemini-"));
    let mut support = MediaSupport::of(|format| match format.kind() {
        MediaKind::Text => true,
        MediaKind::Image => takes_images,
        MediaKind::Pdf => info.takes_pdfs.unwrap_or(usually_takes_pdfs),
        MediaKind::Audio => carries_audio(protocol, format) && info.takes_audio.unwrap_or(usually_takes_audio),
    });
    match protocol {
        Protocol::Anthropic => support.max_bytes = ANTHROPIC_MAX_BYTES,
        Protocol::Bedrock => support.max_bytes = BEDROCK_MAX_BYTES,
        Protocol::Gemini | Protocol::OpenAiChat | Protocol::OpenAiResponses => {}
    }
    support
}

fn carries_audio(protocol: Protocol, format: MediaType) -> bool {
    matches!(protocol, Protocol::Gemini | Protocol::Bedrock)
        || (protocol == Protocol::OpenAiChat && matches!(format, MediaType::Wav | MediaType::Mp3))
}
