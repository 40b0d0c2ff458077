//! Which media a route takes.

use keelwork_core::message::{MediaKind, MediaSupport, MediaType};

use super::Address;
use crate::{Modality, ModelInfo, Protocol};

/// Anthropic takes a request of 32 MB, and base64 adds a third.
const ANTHROPIC_MAX_BYTES: u64 = 22 << 20;
/// Providers whose Chat Completions have no part for a file, whatever the model.
const WITHOUT_PDFS: [&str; 4] = ["deepseek", "groq", "llamacpp", "ollama"];

/// The formats that both `protocol` and the model take. A model of which nothing is known is sent all that the protocol
/// can carry.
pub(super) fn support(protocol: Protocol, address: Address<'_>, info: &ModelInfo) -> MediaSupport {
    let takes_images = info.modalities.as_ref().is_none_or(|all| all.contains(&Modality::Image));
    // OpenRouter reads a PDF itself for a model that cannot. Elsewhere its pages are shown as pictures.
    let usually_takes_pdfs =
        address.host == "openrouter.ai" || (takes_images && !WITHOUT_PDFS.contains(&address.provider));
    let usually_takes_audio = info.modalities.is_none() || (takes_images && address.id.contains("gemini-"));
    let mut support = MediaSupport::of(|format| match format.kind() {
        MediaKind::Text => true,
        MediaKind::Image => takes_images,
        MediaKind::Pdf => info.takes_pdfs.unwrap_or(usually_takes_pdfs),
        MediaKind::Audio => carries_audio(protocol, format) && info.takes_audio.unwrap_or(usually_takes_audio),
    });
    if protocol == Protocol::Anthropic {
        support.max_bytes = ANTHROPIC_MAX_BYTES;
    }
    support
}

fn carries_audio(protocol: Protocol, format: MediaType) -> bool {
    protocol == Protocol::Gemini
        || (protocol == Protocol::OpenAiChat && matches!(format, MediaType::Wav | MediaType::Mp3))
}
