//! The opt-in that lets content into spans.

use std::{fmt, sync::Arc};

use keelwork_core::plugin::{Manifest, Plugin, Wiring};
use keelwork_core::trace::{Capture, Content};
use keelwork_core::{Result, SecretSource, async_trait, turn::Turn};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{content::Writer, destination::variable};

/// The options of the plugin `capture`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct CaptureOptions {
    /// The most bytes of text in one attribute. A longer text is cut, and a conversation keeps its latest messages.
    #[schemars(range(min = 256))]
    pub max_bytes: usize,
}

impl Default for CaptureOptions {
    fn default() -> Self {
        Self { max_bytes: 16 << 10 }
    }
}

/// The plugin `capture`: the agent's spans show prompts, replies, arguments and results, to every subscriber. It
/// provides a [`Redactor`] of all the secrets that the agent knows.
///
/// - The secrets that the agent knows are redacted.
/// - An image becomes a note: one that is attached, a `data:` URL, or a PNG, JPEG, GIF or WebP file in base64.
///   Providers' opaque data is left out.
/// - An attribute holds up to `capture.max_bytes` of text (default 16 KiB). A conversation keeps its latest messages.
///   Reasoning is shown only in the output, in the room that the answer leaves.
#[derive(Clone, Debug, Default)]
pub struct CapturePlugin {
    options: CaptureOptions,
}

impl CapturePlugin {
    /// The plugin with its default options.
    pub fn new() -> Self {
        Self::default()
    }

    /// The plugin with these options, which the configuration may still change.
    pub fn with_options(options: CaptureOptions) -> Self {
        Self { options }
    }

    /// Whether `OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT` asks for content on spans, for a host that leaves
    /// the choice to whoever runs it.
    pub fn is_requested() -> bool {
        variable("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT")
            .is_some_and(|value| matches!(&*value.to_lowercase(), "true" | "span_only" | "span_and_event"))
    }
}

#[async_trait]
impl Plugin for CapturePlugin {
    type Options = CaptureOptions;

    fn manifest(&self) -> Manifest {
        keelwork_core::manifest!("capture").collects::<dyn SecretSource>().provides::<dyn Capture>()
    }

    fn defaults(&self) -> CaptureOptions {
        self.options.clone()
    }

    async fn activate(&self, options: CaptureOptions, wiring: &mut Wiring) -> Result<()> {
        wiring.provide::<dyn Capture>(Arc::new(Redactor::new(options, wiring.collect()?)))
    }
}

/// The standard [`Capture`]: content in the form of the GenAI conventions, less secrets and images.
#[derive(Clone)]
pub struct Redactor {
    options: CaptureOptions,
    secrets: Vec<Arc<dyn SecretSource>>,
}

impl Redactor {
    /// One that redacts `secrets`, and those among a turn's own ports.
    pub fn new(options: CaptureOptions, secrets: Vec<Arc<dyn SecretSource>>) -> Self {
        Self { options, secrets }
    }
}

impl Capture for Redactor {
    fn render(&self, content: Content<'_>, turn: &Turn) -> Option<String> {
        let secrets = self.secrets.iter().chain(turn.ports().all::<dyn SecretSource>()).cloned().collect();
        Writer { secrets, room: self.options.max_bytes }.write(content)
    }
}

impl fmt::Debug for Redactor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Redactor").field("options", &self.options).finish_non_exhaustive()
    }
}
