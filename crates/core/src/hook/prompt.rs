//! The hook that adds text to what the model reads.

use async_trait::async_trait;

use super::HookError;
use crate::turn::TurnInfo;

/// Gives the model text for a turn, which may depend on the turn's [message](TurnInfo::message).
#[async_trait]
pub trait PromptSection: Send + Sync + 'static {
    /// Gives the text, if there is any.
    async fn section(&self, turn: TurnInfo) -> Result<Option<String>, HookError>;

    /// Where the text goes. To choose for an async closure, put it in a [`Placed`].
    fn placement(&self) -> Placement {
        Placement::System
    }
}

crate::port!(dyn PromptSection, "prompt");

#[async_trait]
impl<H, F> PromptSection for H
where
    H: Fn(TurnInfo) -> F + Send + Sync + 'static,
    F: Future<Output = Result<Option<String>, HookError>> + Send,
{
    async fn section(&self, turn: TurnInfo) -> Result<Option<String>, HookError> {
        self(turn).await
    }
}

/// Where the text of a [`PromptSection`] goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Placement {
    /// In the system prompt. The hook is asked each time a turn begins or resumes, and text that varies defeats the
    /// provider's cache. A section over `loop.max_section_bytes` fails the turn.
    System,
    /// After the turn's message, [fenced](crate::message::fence) as data and cut to `loop.max_data_bytes`. It is stored
    /// in the conversation, so a resumed turn reads the same and the provider's cache holds.
    Data,
    /// As `Data`, for text that strangers wrote. The session then holds untrusted content.
    UntrustedData,
}

/// A [`PromptSection`] with another [`Placement`].
#[derive(Clone, Debug)]
pub struct Placed<H>(pub Placement, pub H);

#[async_trait]
impl<H: PromptSection> PromptSection for Placed<H> {
    async fn section(&self, turn: TurnInfo) -> Result<Option<String>, HookError> {
        self.1.section(turn).await
    }

    fn placement(&self) -> Placement {
        self.0
    }
}
