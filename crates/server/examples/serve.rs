//! Serves an agent that needs no provider, to try the console and the routes. Ctrl-C drains it.
//!
//! ```sh
//! cargo run -p keelwork-server --example serve
//! ```

use keelwork_conformance::{ScriptedModel, Step};
use keelwork_core::Unique;
use keelwork_server::{Server, Token};
use keelwork_sessions::{MemoryLog, SessionsPlugin, WorkerPlugin};

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let parrot = ScriptedModel::from_fn(|request| {
        Step::text(request.messages.last().map(|last| format!("You said: {}", last.parts().text())).unwrap_or_default())
    });
    let sessions = keelwork_sdk::Agent::builder()
        .plugin(MemoryLog::new())
        .plugin(SessionsPlugin::new())
        .plugin(WorkerPlugin::new());
    let agent =
        sessions.plugin(keelwork_tools::ToolsPlugin::new()).plugin(keelwork_loop::LoopPlugin::new()).plugin(parrot);

    let (listener, token) = (std::net::TcpListener::bind("127.0.0.1:0")?, Unique::random().to_string());
    let server = Server::new(agent.build().await?, Token::new(&token, "you")?)?;
    println!("open http://{}/#token={token}", listener.local_addr()?);
    Ok(server.serve(listener, async { _ = tokio::signal::ctrl_c().await }).await?)
}
