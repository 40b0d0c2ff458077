//! What outlives a process: credentials, settings and facts about models. Each is a port with several backends.

mod auth;
mod catalog;
mod file;
#[cfg(feature = "keychain")]
mod keychain;
mod settings;

pub use auth::{AuthStore, Credential, FileAuthStore, MemoryAuthStore, OAuthToken, RefreshLock};
pub use catalog::{FileCatalog, MemoryCatalog, Modality, ModelCatalog, ModelInfo};
#[cfg(feature = "keychain")]
pub use keychain::KeychainAuthStore;
pub use settings::{FileSettingsStore, MemorySettingsStore, Settings, SettingsStore};

use std::sync::Arc;

use keelwork_core::plugin::{Manifest, NoOptions, Plugin, Wiring};
use keelwork_core::{Result, async_trait, manifest};

/// Makes each backend a plugin that provides a clone of itself.
macro_rules! plugins {
    ($($backend:ty: $id:literal provides $port:ty;)+) => {$(
        #[async_trait]
        impl Plugin for $backend {
            type Options = NoOptions;

            fn manifest(&self) -> Manifest {
                manifest!($id).provides::<$port>()
            }

            async fn activate(&self, _: NoOptions, wiring: &mut Wiring) -> Result<()> {
                wiring.provide::<$port>(Arc::new(self.clone()))
            }
        }
    )+};
}

plugins! {
    MemoryAuthStore: "memory-auth" provides dyn AuthStore;
    FileAuthStore: "file-auth" provides dyn AuthStore;
    MemorySettingsStore: "memory-settings" provides dyn SettingsStore;
    FileSettingsStore: "file-settings" provides dyn SettingsStore;
    MemoryCatalog: "memory-catalog" provides dyn ModelCatalog;
    FileCatalog: "file-catalog" provides dyn ModelCatalog;
}

#[cfg(feature = "keychain")]
plugins! {
    KeychainAuthStore: "keychain-auth" provides dyn AuthStore;
}
