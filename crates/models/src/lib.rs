//! Connects Keelwork agents to language model providers, and handles routing, retries, credentials and prices.
//!
//! `keelwork::standard()` already includes this crate's plugin, and `keelwork::models` re-exports the crate. Use these
//! types to add your own endpoint, or to call a model without an agent.
//!
//! Start with [`Models`], the plugin that gives an agent its [`Model`](keelwork_core::model::Model). It also builds a
//! [`Client`], which works without an agent:
//!
//! ```
//! use keelwork_models::{Endpoint, Message, ModelRequest, Models, Result, StreamEvent};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<()> {
//! # let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
//! # let url = format!("http://{}/v1", listener.local_addr().unwrap());
//! # std::thread::spawn(move || {
//! #     use std::io::{Read, Write};
//! #     let (mut socket, _) = listener.accept().unwrap();
//! #     let event = r#"data: {"choices":[{"delta":{"content":"Hello"},"finish_reason":"stop"}]}"#;
//! #     socket.read_exact(&mut [0]).unwrap();
//! #     write!(socket, "HTTP/1.1 200 OK\r\ncontent-length: {}\r\n\r\n{event}", event.len()).unwrap();
//! #     socket.read_to_end(&mut Vec::new())
//! # });
//! let client = Models::new().endpoint("lab", Endpoint::new(url)).model("lab:llama3.1:8b").build().await?;
//!
//! let mut stream = client.stream(ModelRequest::new([Message::user("Say hello")]));
//! while let Some(event) = stream.next().await {
//!     match event? {
//!         StreamEvent::Text(text) => print!("{text}"),
//!         StreamEvent::Done(reply) => assert_eq!(reply.parts.text(), "Hello"),
//!         _ => {}
//!     }
//! }
//! # Ok(())
//! # }
//! ```
//!
//! A model is named `provider:id`. The providers `anthropic`, `openai`, `google`, `openrouter`, `groq`, `deepseek`,
//! `ollama` and `llamacpp` are built in, as are the clouds `bedrock`, `vertex` and `azure`. To use any other provider,
//! add an [`Endpoint`]. Each [`Protocol`] and each [`Cloud`] has a cargo feature that turns it on.

// The protocols share their building blocks, and no single one uses them all.
#![cfg_attr(not(all(feature = "azure", feature = "bedrock", feature = "vertex")), allow(dead_code, unused_imports))]

mod client;
mod cloud;
mod config;
mod credentials;
mod plugin;
mod store;
mod table;
mod transport;
mod wire;

pub use client::{Client, Discovery, Provider, ReplyStream, StreamEvent};
use config::Environment;
pub use config::{
    Cloud, Endpoint, MaxTokensField, ModelsOptions, OAuthClient, Price, PriceTier, Protocol, SchemaSupport,
};
pub use credentials::{CredentialHook, CredentialRequest, KeySource};
pub use keelwork_core::message::{AssistantMessage, Message};
pub use keelwork_core::model::{CacheLifetime, ModelRequest, ProviderOptions, ServiceTier};
pub use keelwork_core::{Error, Result};
pub use keelwork_support::http::reqwest;
#[cfg(feature = "keychain")]
pub use keyring_core;
pub use plugin::Models;
#[cfg(feature = "keychain")]
pub use store::KeychainAuthStore;
pub use store::{
    AuthStore, Credential, FileAuthStore, FileCatalog, FileSettingsStore, MemoryAuthStore, MemoryCatalog,
    MemorySettingsStore, Modality, ModelCatalog, ModelInfo, OAuthToken, RefreshLock, Settings, SettingsStore,
};
