//! What a tool returns.

use std::fmt;

use serde::Serialize;
use serde_json::Value;

use super::Question;
use crate::message::{Image, Keep, Media, Part, Parts};

/// A successful call's result.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct ToolOutput {
    /// What the model reads: text, and at most [`Media::MAX_PER_RESULT`] images and files.
    pub parts: Parts,
    /// Data for the host, such as a diff. It is stored, and the model never sees it.
    pub details: Option<Value>,
    /// What it asks of memory.
    pub keep: Option<Keep>,
}

impl ToolOutput {
    /// A result of `parts`, which may be plain text.
    pub fn new(parts: impl Into<Parts>) -> Self {
        Self { parts: parts.into(), details: None, keep: None }
    }

    /// Keeps the call and this result in every later request, whatever else is compacted.
    #[must_use]
    pub fn pinned(self) -> Self {
        Self { keep: Some(Keep::Pinned), ..self }
    }

    /// Lets a summary stand in for this result if it is large, provided that the summary holds each of `identifiers`.
    /// Only the first 1,000 of those that occur in the result count.
    #[must_use]
    pub fn digested(self, identifiers: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { keep: Some(Keep::Digest(identifiers.into_iter().map(Into::into).collect())), ..self }
    }

    /// Adds data for the host.
    #[must_use]
    pub fn with_details(mut self, details: Value) -> Self {
        self.details = Some(details);
        self
    }
}

/// Returns any serializable value to the model as JSON text.
#[derive(Clone, Copy, Debug)]
pub struct Json<T>(pub T);

/// What a tool may return on success.
#[diagnostic::on_unimplemented(
    message = "a tool cannot return `{Self}`",
    note = "return a `String`, `()`, an `Image`, `Media` or a `ToolOutput`, or wrap a serializable value in `Json(..)`"
)]
pub trait IntoToolOutput {
    /// Makes the result.
    fn into_tool_output(self) -> Result<ToolOutput, ToolError>;
}

impl IntoToolOutput for ToolOutput {
    fn into_tool_output(self) -> Result<ToolOutput, ToolError> {
        Ok(self)
    }
}

impl IntoToolOutput for String {
    fn into_tool_output(self) -> Result<ToolOutput, ToolError> {
        Ok(ToolOutput::new(self))
    }
}

impl IntoToolOutput for &str {
    fn into_tool_output(self) -> Result<ToolOutput, ToolError> {
        Ok(ToolOutput::new(self))
    }
}

impl IntoToolOutput for () {
    fn into_tool_output(self) -> Result<ToolOutput, ToolError> {
        Ok(ToolOutput::new("Done."))
    }
}

impl IntoToolOutput for Image {
    fn into_tool_output(self) -> Result<ToolOutput, ToolError> {
        Media::from(self).into_tool_output()
    }
}

impl IntoToolOutput for Media {
    fn into_tool_output(self) -> Result<ToolOutput, ToolError> {
        Ok(ToolOutput::new(Part::Media(self)))
    }
}

impl IntoToolOutput for Value {
    fn into_tool_output(self) -> Result<ToolOutput, ToolError> {
        Json(self).into_tool_output()
    }
}

impl<T: Serialize> IntoToolOutput for Json<T> {
    fn into_tool_output(self) -> Result<ToolOutput, ToolError> {
        Ok(ToolOutput::new(serde_json::to_string(&self.0)?))
    }
}

/// Why a call did not succeed. The model reads the message.
///
/// # `?` does not say that nothing happened
///
/// Any error converts with `?`, but a timeout from a bank does not mean that the bank did not pay. So for a
/// [`Once`](super::Effect::Once) tool a converted error makes the call `unknown`. Only [`ToolError::failed`] says
/// that the call had no effect.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ToolError {
    message: String,
    acted: Acted,
    question: Option<Box<Question>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Acted {
    No,
    Cancelled,
    Unsaid,
    Perhaps,
}

impl ToolError {
    fn new(message: String, acted: Acted) -> Self {
        Self { message, acted, question: None }
    }

    /// The call failed, and it is known that nothing happened.
    pub fn failed(message: impl fmt::Display) -> Self {
        Self::new(message.to_string(), Acted::No)
    }

    /// The call may have had its effect. Unlike `?`, this also makes an idempotent tool's call `unknown`.
    pub fn unknown(message: impl fmt::Display) -> Self {
        Self::new(message.to_string(), Acted::Perhaps)
    }

    /// What a wait gives when someone has cancelled its call.
    pub fn cancelled() -> Self {
        Self::new("the call was cancelled while it waited".into(), Acted::Cancelled)
    }

    /// Makes the call wait for an answer to `question`. The tool is then called again, with the same arguments and key,
    /// and finds the answer in [`ToolContext::answered`](super::ToolContext::answered).
    ///
    /// From a durable tool it is an ordinary error.
    pub fn ask(question: Question) -> Self {
        let acted = if question.has_begun { Acted::Perhaps } else { Acted::No };
        Self { message: "the tool's question could not be asked".into(), acted, question: Some(Box::new(question)) }
    }

    /// What it [asks](Self::ask).
    pub fn question(&self) -> Option<&Question> {
        self.question.as_deref()
    }

    /// Whether someone cancelled the call while it waited. A durable tool can still take steps that undo earlier ones.
    pub fn is_cancelled(&self) -> bool {
        self.acted == Acted::Cancelled
    }

    /// What the model reads.
    pub fn message(&self) -> &str {
        &self.message
    }

    /// Whether this leaves a call of a tool with `effect` unknown.
    pub fn is_unknown_for(&self, effect: super::Effect) -> bool {
        match effect {
            super::Effect::ReadOnly => false,
            super::Effect::Idempotent => self.acted == Acted::Perhaps,
            super::Effect::Once => matches!(self.acted, Acted::Unsaid | Acted::Perhaps),
        }
    }
}

// This is why `ToolError` cannot itself be a `std::error::Error`.
impl<E: Into<Box<dyn std::error::Error + Send + Sync>>> From<E> for ToolError {
    fn from(error: E) -> Self {
        Self::new(error.into().to_string(), Acted::Unsaid)
    }
}

impl fmt::Display for ToolError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}
