//! What a server tells the model of how to use it.

use keelwork_core::Digest;
use serde::Serialize;

use crate::link::Link;

const MAX_BYTES: usize = 8192;

/// A server's instructions, which reach the prompt as its tools' descriptions do.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Instructions {
    /// What the model is told.
    pub text: String,
    /// What to [pin](crate::ServerOptions::pin) under [`PIN`](Self::PIN).
    pub hash: Digest,
    /// Why the model is not told them.
    pub withheld: Option<String>,
}

impl Instructions {
    /// The name that their pin has among those of the tools.
    pub const PIN: &str = "(instructions)";

    pub(crate) fn of(link: &Link, text: Option<String>) -> Option<Self> {
        let text = text.filter(|text| !text.trim().is_empty())?;
        let hash = Digest::of(text.as_bytes());
        Some(Self { text: link.clean(text, MAX_BYTES), hash, withheld: link.pin_fault(Self::PIN, hash) })
    }
}

impl Link {
    /// The instructions as the model reads them. A server that offers no tool has none.
    pub(crate) fn instructions(&self) -> Option<String> {
        let catalog = self.state.borrow().catalog.clone();
        let shown = catalog.instructions.as_ref().filter(|it| it.withheld.is_none() && !catalog.tools.is_empty())?;
        Some(format!("The MCP server {:?} says this about its tools:\n\n{}", self.name, shown.text))
    }
}
