//! Kits for the model port, and for the stores of `keelwork-models`, whose subject is a [`Store`](crate::store::Store).
//!
//! ```
//! use std::sync::Arc;
//!
//! use keelwork_conformance::models::auth_store;
//! use keelwork_models::{AuthStore, MemoryAuthStore};
//!
//! # #[tokio::main]
//! # async fn main() {
//! let fresh = || async {
//!     let store = MemoryAuthStore::new();
//!     // The closure gives another handle to the same store each time.
//!     Arc::new(move || Arc::new(store.clone()) as Arc<dyn AuthStore>) as _
//! };
//! auth_store::kit().run(fresh).await.assert_clean();
//! # }
//! ```

pub mod auth_store;
pub mod catalog;
pub mod model;
pub mod settings_store;
