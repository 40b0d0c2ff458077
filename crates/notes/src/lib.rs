//! Lets an agent remember short facts about an owner, such as preferences. The model sees them in that owner's later
//! sessions.
//!
//! Turn on the `notes` feature of `keelwork`, and add the plugin [`Notes`]. The model gets the tools `remember` and
//! `forget`, and your code manages the notes through [`Notebook`].
//!
//! ```
//! use keelwork_conformance::{Step, rig::scripted};
//! use keelwork_notes::{Notebook, Notes};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> keelwork_core::Result<()> {
//! let remember = Step::call("remember", serde_json::json!({"text": "Prefers tea"}));
//! let (builder, _) = scripted([remember, Step::text("Noted")]);
//! let agent = builder.plugin(Notes::new()).build().await?;
//! agent.session("ada", "monday").await?.turn("I prefer tea").await?;
//!
//! let notebook = agent.port::<Notebook>().expect("the plugin provides it");
//! assert_eq!(notebook.list("ada").await?[0].text, "Prefers tea");
//! # Ok(())
//! # }
//! ```

mod notebook;
mod plugin;
mod prompt;
mod record;
mod tools;

pub use notebook::Notebook;
pub use plugin::{Notes, NotesOptions};
pub use record::Note;
