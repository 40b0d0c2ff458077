//! The hook that decides on servers which trusted configuration does not name.

use keelwork_core::{async_trait, hook::HookError};

use crate::ServerOptions;

/// Decides whether a [proposed](crate::Mcp::propose) server may be started or connected to. An async closure of the
/// same shape is one.
///
/// It is asked before each connection. A refusal is final; an error or a panic refuses this attempt only.
#[async_trait]
pub trait Authorizer: Send + Sync + 'static {
    /// Whether the server may be used.
    async fn authorize(&self, proposed: ProposedServer) -> Result<ServerVerdict, HookError>;
}

#[async_trait]
impl<H, F> Authorizer for H
where
    H: Fn(ProposedServer) -> F + Send + Sync + 'static,
    F: Future<Output = Result<ServerVerdict, HookError>> + Send,
{
    async fn authorize(&self, proposed: ProposedServer) -> Result<ServerVerdict, HookError> {
        self(proposed).await
    }
}

/// An [`Authorizer`]'s answer.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ServerVerdict {
    /// The server may be used.
    Allow,
    /// It may not. The reason is shown in its [`problem`](crate::ServerStatus::problem).
    Refuse(String),
}

/// A server that an [`Authorizer`] is asked about.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ProposedServer {
    /// The prefix of its tools' names.
    pub name: String,
    /// Exactly what would be run or connected to: no variable in it is expanded.
    pub server: ServerOptions,
}
