//! Runs a language model inside your process, with no API key, model server or C++ toolchain.
//!
//! Turn on the `local` feature of `keelwork`, and start with [`Local`].
//!
//! The crate runs Llama-family instruct models on the CPU. A model is named
//! `local:OWNER/NAME`, which is downloaded once into the Hugging Face cache, or `local:./FOLDER`. Constrained decoding
//! makes tool calls and typed output match their schemas.
//!
//! ```
//! use keelwork_core::model::{Model, ModelChoice};
//! use keelwork_local::Local;
//!
//! // Nothing is downloaded or loaded until the first request.
//! let model = Local::new().model("local:HuggingFaceTB/SmolLM2-360M-Instruct").build()?;
//! assert_eq!(model.profile(&ModelChoice::General).context_window, Some(4096));
//! # Ok::<(), keelwork_core::Error>(())
//! ```
//!
//! [`Local`] is also a plugin, which replaces an agent's other models:
//!
//! ```no_run
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> keelwork::Result<()> {
//! let agent = keelwork::standard().plugin(keelwork_local::Local::new()).build().await?;
//! let session = agent.session("user-1", "first").await?;
//! println!("{}", session.turn("Name three rivers.").await?.reply);
//! # Ok(())
//! # }
//! ```
//!
//! Build with `--release`, or set `opt-level = 3` for this package. This crate turns on `preserve_order` in `serde_json`, through `llguidance`.

mod engine;
mod fault;
mod folder;
mod hub;
mod llama;
mod model;
mod network;
mod options;
mod plugin;
mod source;

pub use hub::Download;
pub use model::LocalModel;
pub use options::LocalOptions;
pub use plugin::Local;
