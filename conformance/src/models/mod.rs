//! Kits for the model port, and for the stores of `keelwork-models`.
//!
//! ```
//! use std::sync::Arc;
//!
//! use keelwork_models::{AuthStore, MemoryAuthStore};
//!
//! // One `#[test]` for each check. The closure gives another handle to the same store each time.
//! keelwork_conformance::auth_store_tests!({
//!     let store = MemoryAuthStore::new();
//!     move || Arc::new(store.clone()) as Arc<dyn AuthStore>
//! });
//! ```

pub mod auth_store;
pub mod catalog;
pub mod model;
pub mod settings_store;

use std::sync::Arc;

use keelwork_core::{Result, async_trait};

/// A store of the port `P` under test, which starts empty. A closure that returns a handle is one.
#[async_trait]
pub trait Backend<P: ?Sized>: Send + Sync + 'static {
    /// Another handle to the same store, as independent of the others as a second process's would be.
    async fn open(&self) -> Result<Arc<P>>;
}

#[async_trait]
impl<P: ?Sized, F: Fn() -> Arc<P> + Send + Sync + 'static> Backend<P> for F {
    async fn open(&self) -> Result<Arc<P>> {
        Ok(self())
    }
}
