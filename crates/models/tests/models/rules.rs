//! A server that refuses what its protocol's provider would.

use keelwork_models::Protocol;

use crate::cases::Case;
pub(crate) use crate::provider_rules::{check, list};
use crate::server::{Reply, Server};

pub(crate) const PROTOCOLS: [Protocol; 4] =
    [Protocol::OpenAiChat, Protocol::OpenAiResponses, Protocol::Anthropic, Protocol::Gemini];

/// A server that answers each request which keeps the rules with `first`, and from then on with plain text.
pub(crate) async fn strict(protocol: Protocol, first: Option<Reply>) -> Server {
    let plain = Case::named(protocol, "plain-text").whole();
    Server::new(move |place, seen| match check(protocol, seen) {
        Ok(()) => first.clone().filter(|_| place == 0).unwrap_or_else(|| plain.clone()),
        Err(rule) => Reply::error(400, &rule),
    })
    .await
}
