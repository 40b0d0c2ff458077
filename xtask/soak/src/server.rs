//! One server process: the router, a worker, a scripted model and a once-only tool.

use std::{fs::File, io::Write, net::TcpListener, path::PathBuf, sync::Arc, time::Duration};

use keelwork::message::MessageBody;
use keelwork::model::ModelRequest;
use keelwork::{Tool, ToolContext, ToolError, sessions::WorkerPlugin};
use keelwork_conformance::{ScriptedModel, Step};
use keelwork_postgres::Postgres;
use keelwork_server::{Server, Token};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::io::{AsyncBufReadExt, BufReader, stdin};
use tokio::time::sleep;

use crate::{Flaw, Result};

pub(crate) const OWNER: &str = "soak";
pub(crate) const LEASE: Duration = Duration::from_secs(2);

/// The tool works for a while before its effect and again after it, so that faults fall on both sides.
async fn work() {
    sleep(Duration::from_millis(fastrand::u64(..120))).await;
}

/// What a server reads from the first line of its input. It answers with its port.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Orders {
    pub(crate) database: String,
    pub(crate) token: String,
    /// The file to which the tool adds a line each time that it runs.
    pub(crate) effects: PathBuf,
    pub(crate) flaw: Option<Flaw>,
}

#[derive(Deserialize, JsonSchema)]
struct Payment {
    key: String,
}

/// A user's message is its turn's key. The model pays it, and then answers with it whatever the result.
fn reply(request: &ModelRequest) -> Step {
    let mut since = request.messages.iter().rev().enumerate();
    match since.find(|(_, message)| matches!(message.body(), MessageBody::User(_))) {
        Some((0, message)) => Step::call("pay", json!({"key": message.parts().text()})),
        Some((_, message)) => Step::text(message.parts().text()),
        None => Step::text(""),
    }
}

/// Serves until its input ends, which it does however the driver ends.
pub(crate) async fn serve() -> Result {
    let mut input = BufReader::new(stdin()).lines();
    let orders: Orders = serde_json::from_str(&input.next_line().await?.unwrap_or_default())?;
    let effects = Arc::new(File::options().append(true).open(&orders.effects)?);
    let pay = Tool::new("pay", "Pays once", move |payment: Payment, _: ToolContext| {
        let effects = effects.clone();
        async move {
            work().await;
            // One write, which the system appends whole.
            (&*effects).write_all(format!("{}\n", payment.key).as_bytes())?;
            work().await;
            Ok::<_, ToolError>("paid")
        }
    });
    // Each turn pays another key, so a payment whose outcome is unknown does not hold up the session's later ones.
    let pay = pay.same_effect(|payment: Payment| payment.key);
    let agent = keelwork::standard()
        .plugin(Postgres::at(orders.database))
        .plugin(WorkerPlugin::new())
        .plugin(ScriptedModel::from_fn(reply))
        // Faults come so close together that they could park a healthy turn.
        .configure("sessions", json!({"lease_seconds": LEASE.as_secs(), "max_crashes": 100}))
        .configure("worker", json!({"poll_ms": 250, "look_ahead_seconds": 0}))
        .configure("tools", json!({"allow_unsynced": orders.flaw == Some(Flaw::Store)}))
        .tool(if orders.flaw == Some(Flaw::Tool) { pay.idempotent() } else { pay });
    let server = Server::new(agent.build().await?, Token::new(&orders.token, OWNER)?)?;
    let listener = TcpListener::bind("127.0.0.1:0")?;
    println!("{}", listener.local_addr()?.port());
    tokio::select! {
        result = server.serve(listener, std::future::pending()) => Ok(result?),
        _ = input.next_line() => Ok(()),
    }
}
