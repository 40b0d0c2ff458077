//! Gives an agent the tools of [Model Context Protocol](https://modelcontextprotocol.io) servers, over stdio and
//! streamable HTTP.
//!
//! Turn on the `mcp` feature of `keelwork`, and add the [`Mcp`] plugin. If each user signs in to a server with their
//! own account, use [`OwnerMcp`].
//!
//! The tool `read_file` of the server `files` is named `files__read_file`. Its calls go through the same permission
//! checks as any other tool's. Unless the server is [trusted](ServerOptions::trusted), each call runs at most once and
//! its result is marked as untrusted. If a server is down, the agent runs without that server's tools and keeps trying
//! to reconnect.
//!
//! ```
//! use keelwork_mcp::{Mcp, McpClient, ServerOptions};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> keelwork::Result<()> {
//! let mcp = Mcp::new().server("files", ServerOptions::command(["/no/such/server", "--root", "."]));
//! let agent = keelwork::without_model().plugin(mcp).build().await?;
//!
//! let servers = agent.port::<McpClient>().unwrap().servers();
//! assert!(servers[0].problem.as_ref().unwrap().contains("cannot be run"));
//! # Ok(())
//! # }
//! ```

mod authorizer;
mod client;
mod config;
mod connected;
mod headers;
mod instructions;
mod link;
mod oauth;
mod owners;
mod plugin;
mod prompts;
mod recent_secrets;
mod text;
mod tools;
mod wire;

pub use authorizer::{Authorizer, ProposedServer, ServerVerdict};
pub use client::{ListedTool, McpClient, ServerStatus};
pub use config::{McpOptions, OAuthGrant, OAuthOptions, ServerOptions};
pub use headers::{HeaderHook, HeaderRequest, Headers};
pub use instructions::Instructions;
pub use oauth::{IssuedTokens, PublicClient, SignIn};
pub use owners::{OwnerMcp, OwnerMcpOptions};
pub use plugin::Mcp;
pub use prompts::ListedPrompt;

/// The variable that tells a program which is run as `… mcp serve` how many agents stand above it, so that one whose
/// configuration names itself can stop.
pub const NESTING_VARIABLE: &str = "KEELWORK_MCP_NESTING";
