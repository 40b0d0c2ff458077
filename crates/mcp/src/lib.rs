//! Tools from [Model Context Protocol](https://modelcontextprotocol.io) servers, over stdio and streamable HTTP.
//!
//! The tool `read_file` of the server `files` becomes `files__read_file`, and passes the same gate as any other.
//! Unless its server is [trusted](ServerOptions::trusted), it runs at most once and its results are marked as untrusted. A
//! server that is down costs only its own tools, and is tried again.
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
