//! Gives an agent the tool `web_fetch`, which returns the readable text of a public web page.
//!
//! Turn on the `web` feature of `keelwork`, add the [`Web`] plugin, and grant `net.fetch`.
//!
//! To prevent server-side request forgery, the tool resolves a host name once, refuses addresses that are not public,
//! and connects only to the addresses that it checked. It checks each redirect in the same way. Its results are marked
//! as untrusted.
//!
//! ```
//! use keelwork_web::Web;
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> keelwork::Result<()> {
//! let agent = keelwork::without_model().plugin(Web::new().allow_host("wiki.corp")).grant("net.fetch").build().await?;
//!
//! let session = agent.session("user-1", "research").await?;
//! let outcome = session.call("web_fetch", serde_json::json!({"url": "file:///notes.txt"})).await?;
//! assert!(outcome.result.unwrap().parts.text().contains("only http and https"));
//! # Ok(())
//! # }
//! ```

mod address;
mod decode;
mod fetch;
mod guard;
mod html;
mod plugin;
mod resolver;
mod tool;

pub use plugin::{Web, WebOptions};
pub use resolver::Resolver;
