//! The kits: passed by this crate's backends, and failed by broken ones.

mod broken_models;
mod broken_stores;
mod recorded;
pub(crate) mod stage;

use std::sync::Arc;

use keelwork_conformance::{auth_store_tests, model_catalog_tests, model_tests, settings_store_tests};
use keelwork_models::{AuthStore, ModelCatalog, Protocol, SettingsStore};

macro_rules! stores {
    ($($tests:ident, $port:ty: $in_memory:ident $memory:ident, $in_file:ident $file:ident;)+) => {$(
        mod $in_memory {
            use super::*;
            $tests!({
                let store = keelwork_models::$memory::new();
                move || Arc::new(store.clone()) as Arc<$port>
            });
        }
        mod $in_file {
            use super::*;
            $tests!({
                let home = tempfile::tempdir().unwrap();
                move || Arc::new(keelwork_models::$file::new(home.path().join("home"))) as Arc<$port>
            });
        }
    )+};
}

stores! {
    auth_store_tests, dyn AuthStore: memory_auth MemoryAuthStore, file_auth FileAuthStore;
    settings_store_tests, dyn SettingsStore: memory_settings MemorySettingsStore, file_settings FileSettingsStore;
    model_catalog_tests, dyn ModelCatalog: memory_catalog MemoryCatalog, file_catalog FileCatalog;
}

macro_rules! protocols {
    ($($name:ident $protocol:ident),+) => {$(
        mod $name {
            use super::*;
            model_tests!(stage::Stage::new(Protocol::$protocol));
        }
    )+};
}

protocols!(chat OpenAiChat, responses OpenAiResponses, anthropic Anthropic, gemini Gemini);
