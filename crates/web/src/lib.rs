//! The tool `web_fetch`, which gives an agent the readable text of a public web page.
//!
//! It needs the grant `net.fetch`. It resolves a name once, refuses addresses that are not public, connects only to
//! those that it checked, and does the same for each redirect. Its results are marked as untrusted.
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
