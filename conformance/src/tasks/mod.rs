//! The kits for the ports of `keelwork-tasks`.

pub mod runner;
pub mod service;

use std::sync::Arc;

use keelwork_core::{Result, async_trait};

use crate::turns::whole_turn::{Setup, Started};

/// An implementation of the port `P` under test, on a store that starts empty.
#[async_trait]
pub trait Subject<P: ?Sized>: Send + Sync + 'static {
    /// Starts one more process on the store, and gives its `P` and its agent. That agent, and any other that `P` uses,
    /// has what `setup` holds.
    async fn start(&self, setup: Setup) -> Result<(Arc<P>, Started)>;
}
