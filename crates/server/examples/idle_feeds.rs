//! Measures a server's memory while it holds idle SSE clients, and fails at 300 MiB or more. Linux only.
//!
//! ```sh
//! ulimit -n 16384
//! cargo run -p keelwork-server --example idle_feeds -- 5000
//! ```
//!
//! The server is a child process on SQLite, with the default limits. Each client follows a session of its own that
//! holds one turn. Once all have had a heartbeat, the memory is read; then a second turn must reach every client.

use std::{env, error::Error, net::SocketAddr, path::Path, process::Stdio, time::Duration};

use futures_util::{StreamExt, TryStreamExt, stream};
use keelwork_conformance::{ScriptedModel, Step};
use keelwork_server::{Server, Token};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::{net::TcpStream, process::Command, time::timeout};

type Result<T = ()> = std::result::Result<T, Box<dyn Error>>;
type Client = BufReader<TcpStream>;

const TOKEN: &str = "measure";
const TARGET_MIB: f64 = 300.0;

#[tokio::main]
async fn main() -> Result {
    match &env::args().skip(1).collect::<Vec<_>>()[..] {
        [mode, file] if mode == "serve" => serve(Path::new(file)).await,
        [clients] => measure(clients.parse()?).await,
        _ => Err("give the number of clients".into()),
    }
}

/// Serves until standard input closes.
async fn serve(file: &Path) -> Result {
    let builder = keelwork_sdk::Agent::builder()
        .plugin(keelwork_sqlite::Sqlite::at(file))
        .plugin(keelwork_sessions::SessionsPlugin::new())
        .plugin(keelwork_sessions::WorkerPlugin::new())
        .plugin(keelwork_tools::ToolsPlugin::new())
        .plugin(keelwork_loop::LoopPlugin::new())
        .plugin(ScriptedModel::from_fn(|_| Step::text("Hello to you too")));
    let listener = std::net::TcpListener::bind("127.0.0.1:0")?;
    println!("{}", listener.local_addr()?);
    let server = Server::new(builder.build().await?, Token::new(TOKEN, "owner")?)?;
    Ok(server.serve(listener, async { _ = tokio::io::stdin().read_u8().await }).await?)
}

async fn measure(count: usize) -> Result {
    let folder = tempfile::tempdir()?;
    let mut server = Command::new(env::current_exe()?);
    server.arg("serve").arg(folder.path().join("sessions.db")).stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut server = server.kill_on_drop(true).spawn()?;
    let mut said = BufReader::new(server.stdout.take().ok_or("no output")?).lines();
    let address: SocketAddr = said.next_line().await?.ok_or("the server did not start")?.parse()?;
    let pid = server.id().ok_or("the server has ended")?;

    let turn = async |session: usize| {
        until(
            &mut send(address, &format!("POST /sessions/{session}/turns"), r#"{"text":"Hello"}"#).await?,
            r#""result""#,
        )
        .await
    };
    let fill = async |session: usize| {
        until(&mut send(address, "POST /sessions", &format!(r#"{{"id":"{session}"}}"#)).await?, "201 Created").await?;
        turn(session).await
    };
    stream::iter(0..count).map(fill).buffer_unordered(32).try_collect::<()>().await?;
    let before = mebibytes(pid, "VmRSS:")?;

    let listen = async |session: usize| -> Result<Client> {
        let mut client = send(address, &format!("GET /sessions/{session}/events"), "").await?;
        until(&mut client, r#""ready""#).await.map(|()| client)
    };
    let mut clients: Vec<_> = stream::iter(0..count).map(listen).buffered(32).try_collect().await?;
    for client in &mut clients {
        until(client, ": heartbeat").await?;
    }
    let (idle, peak) = (mebibytes(pid, "VmRSS:")?, mebibytes(pid, "VmHWM:")?);
    println!("{count} idle clients: {idle:.1} MiB resident, {peak:.1} at the peak, {before:.1} before they came");

    stream::iter(0..count).map(turn).buffer_unordered(32).try_collect::<()>().await?;
    for client in &mut clients {
        until(client, r#""turn.ended""#).await?;
    }
    println!("a new turn reached each of them, with {:.1} MiB at the peak", mebibytes(pid, "VmHWM:")?);
    if peak < TARGET_MIB { Ok(()) } else { Err(format!("that is not under {TARGET_MIB} MiB").into()) }
}

async fn send(address: SocketAddr, request: &str, body: &str) -> Result<Client> {
    let mut socket = TcpStream::connect(address).await?;
    let headers = format!("host: {address}\r\nauthorization: Bearer {TOKEN}\r\naccept: text/event-stream");
    socket
        .write_all(
            format!("{request} HTTP/1.1\r\n{headers}\r\ncontent-length: {}\r\n\r\n{body}", body.len()).as_bytes(),
        )
        .await?;
    Ok(BufReader::new(socket))
}

async fn until(client: &mut Client, wanted: &str) -> Result {
    let reading = async {
        let mut lines = client.lines();
        while let Some(line) = lines.next_line().await? {
            if line.contains(wanted) {
                return Ok(());
            }
        }
        Err(format!("the connection closed before {wanted}").into())
    };
    timeout(Duration::from_secs(60), reading).await.map_err(|_| format!("{wanted} did not come in a minute"))?
}

fn mebibytes(pid: u32, field: &str) -> Result<f64> {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status"))?;
    let kibibytes = status.lines().find_map(|line| line.strip_prefix(field)?.trim().strip_suffix(" kB"));
    Ok(kibibytes.ok_or("the kernel does not report memory")?.parse::<f64>()? / 1024.0)
}
