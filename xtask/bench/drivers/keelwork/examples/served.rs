//! Measures what HTTP with SSE adds to a step, and whether a served turn gets dearer as its session grows.
//!
//! `cargo xtask bench served` runs it, with the scripted model's URL and the number of sessions.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::time::Duration;
use std::{env, ops::Range};

use keelwork::serde_json::{Value, json};
use keelwork::{Agent, Server, Sqlite, Tool, TurnStatus, server::Token};
use rustix::time::{ClockId, clock_gettime};
use tempfile::TempDir;

#[path = "../../common.rs"]
#[allow(dead_code, unreachable_pub, reason = "it also holds the drivers' arguments and store")]
mod common;

use common::{DESCRIPTION, Result, lookup};

const TOKEN: &str = "a-token-that-only-this-benchmark-uses";
const STEPS: u32 = 11;
const REPEATS: usize = 5;
/// The turns that are timed at each length of the session.
const WINDOW: u32 = 250;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let [url, sessions] = &env::args().skip(1).collect::<Vec<_>>()[..] else {
        return Err("give the model's URL and the number of sessions".into());
    };
    let sessions: u32 = sessions.parse()?;
    println!("| store | library, µs a step | served | ratio | turn after 500, µs | after 5,000 | ratio |");
    println!("|---|--:|--:|--:|--:|--:|--:|");
    for store in ["memory", "sqlite"] {
        let mut library = Vec::new();
        let mut served = Vec::new();
        for _ in 0..REPEATS {
            library.push(Host::start(url, "steps-10", store).await?.run_in_process(sessions).await?);
            served.push(Host::start(url, "steps-10", store).await?.serve(0..sessions, |id| (id, 0)).await?);
        }
        let [library, served] = [library, served].map(|times| micros(median(times) / (sessions * STEPS)));

        let host = Host::start(url, "any-history", store).await?;
        let mut turns = Vec::new();
        for range in [0..500, 500..500 + WINDOW, 500 + WINDOW..5000, 5000..5000 + WINDOW] {
            turns.push(micros(host.serve(range, |turn| (0, turn)).await? / WINDOW));
        }
        let (early, late) = (turns[1], turns[3]);
        let (step_ratio, turn_ratio) = (served / library, late / early);
        println!(
            "| {store} | {library:.0} | {served:.0} | {step_ratio:.2} | {early:.0} | {late:.0} | {turn_ratio:.2} |"
        );
    }
    Ok(())
}

struct Host {
    agent: Agent,
    address: SocketAddr,
    _folder: TempDir,
}

impl Host {
    async fn start(url: &str, model: &str, store: &str) -> Result<Self> {
        let look_up = |arguments: Value, _| async move { Ok(lookup(arguments["key"].as_str().unwrap_or_default())) };
        // A small context, so that a request is as large after 500 turns as after 5,000.
        let mut builder = keelwork::standard()
            .model(format!("bench:{model}"))
            .configure("models", json!({ "max_retries": 0, "endpoints": { "bench": { "url": url } } }))
            .configure("memory", json!({ "budget_tokens": 12_000 }))
            .tool(Tool::new("lookup", DESCRIPTION, look_up));
        let folder = TempDir::new_in(env::current_dir()?)?;
        if store == "sqlite" {
            builder = builder.plugin(Sqlite::at(folder.path().join("sessions.db")));
        }
        let agent = builder.build().await?;
        let listener = TcpListener::bind("127.0.0.1:0")?;
        let address = listener.local_addr()?;
        tokio::spawn(Server::new(agent.clone(), Token::new(TOKEN, "bench")?)?.serve(listener, std::future::pending()));
        Ok(Self { agent, address, _folder: folder })
    }

    /// The CPU time of one streamed turn in each of these sessions.
    async fn run_in_process(&self, sessions: u32) -> Result<Duration> {
        let before = cpu_time(ClockId::ProcessCPUTime)?;
        for id in 0..sessions {
            let session = self.agent.session("bench", id.to_string()).await?;
            let mut events = session.turn(format!("session {id} turn 0")).stream();
            while events.next().await.is_some() {}
            if events.outcome().await?.status != TurnStatus::Completed {
                return Err("a turn did not complete".into());
            }
        }
        Ok(cpu_time(ClockId::ProcessCPUTime)? - before)
    }

    /// The CPU time, without the client's, of a turn over SSE for each of `range`. `place` gives its session and number.
    async fn serve(&self, range: Range<u32>, place: fn(u32) -> (u32, u32)) -> Result<Duration> {
        let address = self.address;
        let client = move || {
            let own_before = cpu_time(ClockId::ThreadCPUTime)?;
            let before = cpu_time(ClockId::ProcessCPUTime)?;
            let mut connection = TcpStream::connect(address)?;
            for (session, turn) in range.map(place) {
                if turn == 0 {
                    post(&mut connection, "/sessions", &json!({ "id": session.to_string() }), b"}")?;
                }
                let text = json!({ "text": format!("session {session} turn {turn}") });
                let events = post(&mut connection, &format!("/sessions/{session}/turns"), &text, b"\r\n0\r\n\r\n")?;
                if !events.contains(r#""completed""#) {
                    return Err(format!("a turn did not complete: {events}").into());
                }
            }
            let own = cpu_time(ClockId::ThreadCPUTime)? - own_before;
            Ok(cpu_time(ClockId::ProcessCPUTime)? - before - own)
        };
        tokio::task::spawn_blocking(client).await?
    }
}

/// Reads the response until it ends with `end`.
fn post(connection: &mut TcpStream, path: &str, body: &Value, end: &[u8]) -> Result<String> {
    let body = body.to_string();
    let request = format!(
        "POST {path} HTTP/1.1\r\nhost: localhost\r\nauthorization: Bearer {TOKEN}\r\naccept: text/event-stream\r\n\
         content-type: application/json\r\ncontent-length: {}\r\n\r\n{body}",
        body.len()
    );
    connection.write_all(request.as_bytes())?;
    let mut response = Vec::new();
    let mut piece = [0; 16 << 10];
    while !response.ends_with(end) {
        let count = connection.read(&mut piece)?;
        response.extend_from_slice(&piece[..count]);
        if count == 0 || !response.starts_with(b"HTTP/1.1 20") {
            return Err(format!("{path} failed: {}", String::from_utf8_lossy(&response)).into());
        }
    }
    Ok(String::from_utf8(response)?)
}

fn cpu_time(clock: ClockId) -> Result<Duration> {
    Ok(clock_gettime(clock).try_into()?)
}

fn median(mut times: Vec<Duration>) -> Duration {
    times.sort();
    times[times.len() / 2]
}

fn micros(time: Duration) -> f64 {
    time.as_secs_f64() * 1e6
}
