//! A stand-in for Horizon on loopback. It verifies signatures and sequence numbers, and can lose replies and lag.

pub(crate) mod chain;

use std::{collections::HashMap, collections::VecDeque, io, sync::Arc};

use chain::{Chain, Holding, Included};
use keelwork_core::Timestamp;
use parking_lot::{Mutex, MutexGuard};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Barrier;
use url::form_urlencoded;

/// What goes wrong with one submission.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Mishap {
    /// It is applied, and the connection is dropped.
    ReplyLost,
    /// It is not applied, and the answer is 504.
    TimedOut,
    /// It is applied, and then sent again by a proxy, which passes on the second answer.
    Resent,
}

#[derive(Default)]
pub(crate) struct World {
    pub(crate) chain: Chain,
    /// While it is set, reads see this in place of the chain.
    pub(crate) view: Option<Chain>,
    /// While it is set, all reads but the root's see this: a replica that is behind the one that serves the root.
    pub(crate) replica: Option<Chain>,
    /// One is taken for each submission.
    pub(crate) mishaps: VecDeque<Mishap>,
    /// Every envelope that was submitted.
    pub(crate) received: Vec<String>,
    /// Requests whose path starts with this get a proxy's 404 page.
    pub(crate) misrouted: Option<&'static str>,
    /// The next request meets here twice before it is looked at: once to say that it has come, and once to go on.
    pub(crate) hold: Option<Arc<Barrier>>,
}

pub(crate) struct StandIn {
    pub(crate) url: String,
    world: Arc<Mutex<World>>,
    serving: tokio::task::AbortHandle,
}

impl StandIn {
    /// A network on which each of `accounts` has 1,000 XLM.
    pub(crate) async fn start(accounts: &[&str]) -> io::Result<Self> {
        let mut world = World::default();
        let holding = Holding { sequence: 7 << 32, balance: 10_000_000_000, memo_required: false };
        world.chain.accounts.extend(accounts.iter().map(|address| (address.to_string(), holding.clone())));
        let (listener, world) = (TcpListener::bind("127.0.0.1:0").await?, Arc::new(Mutex::new(world)));
        let (url, shared) = (format!("http://{}", listener.local_addr()?), world.clone());
        let serving = tokio::spawn(async move {
            while let Ok((socket, _)) = listener.accept().await {
                tokio::spawn(serve(socket, shared.clone()));
            }
        });
        Ok(Self { url, world, serving: serving.abort_handle() })
    }

    pub(crate) fn world(&self) -> MutexGuard<'_, World> {
        self.world.lock()
    }

    /// How many payments have succeeded.
    pub(crate) fn payments(&self) -> usize {
        self.world().chain.history.iter().filter(|included| included.successful).count()
    }
}

impl Drop for StandIn {
    fn drop(&mut self) {
        self.serving.abort();
    }
}

async fn serve(socket: TcpStream, world: Arc<Mutex<World>>) -> io::Result<()> {
    let (mut socket, mut head) = (BufReader::new(socket), String::new());
    while socket.read_line(&mut head).await? > 2 {}
    let header = |name: &str| head.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(": "));
    let mut body = vec![0; header("content-length").and_then(|length| length.parse().ok()).unwrap_or(0)];
    socket.read_exact(&mut body).await?;

    let hold = world.lock().hold.take();
    if let Some(hold) = hold {
        hold.wait().await;
        hold.wait().await;
    }

    let is_form = header("content-type") == Some("application/x-www-form-urlencoded");
    let answer = match head.split(' ').collect::<Vec<_>>()[..] {
        ["POST", "/transactions", ..] if is_form => world.lock().submit(&fields(&body)["tx"]),
        ["GET", target, ..] => Some(world.lock().get(target)),
        _ => Some(problem(415, "unsupported_media_type")),
    };
    let Some((status, body)) = answer else { return Ok(()) };
    let (body, ledger) = (body.to_string(), world.lock().searched().ledger);
    let head = format!("HTTP/1.1 {status} -\r\nLatest-Ledger: {ledger}\r\nConnection: close\r\n");
    socket.write_all(format!("{head}Content-Length: {}\r\n\r\n{body}", body.len()).as_bytes()).await
}

fn fields(form: &[u8]) -> HashMap<String, String> {
    form_urlencoded::parse(form).into_owned().collect()
}

fn problem(status: u16, kind: &str) -> (u16, Value) {
    (status, json!({"type": format!("https://stellar.org/horizon-errors/{kind}"), "status": status}))
}

fn rejection(codes: Value) -> (u16, Value) {
    let (status, mut body) = problem(400, "transaction_failed");
    body["extras"] = json!({ "result_codes": codes });
    (status, body)
}

fn record(included: &Included) -> Value {
    let Included { hash, ledger, source, sequence, successful, bumped_as } = included;
    let mut record = json!({
        "hash": bumped_as.as_ref().unwrap_or(hash), "ledger": ledger, "paging_token": ledger.to_string(),
        "source_account": source, "source_account_sequence": sequence.to_string(), "successful": successful,
    });
    if bumped_as.is_some() {
        record["inner_transaction"] = json!({ "hash": hash });
    }
    record
}

impl World {
    fn searched(&self) -> &Chain {
        self.replica.as_ref().or(self.view.as_ref()).unwrap_or(&self.chain)
    }

    fn submit(&mut self, envelope: &str) -> Option<(u16, Value)> {
        self.received.push(envelope.into());
        let applied = match self.mishaps.pop_front() {
            None => self.chain.apply(envelope),
            Some(Mishap::Resent) => self.chain.apply(envelope).and_then(|_| self.chain.apply(envelope)),
            Some(Mishap::TimedOut) => return Some(problem(504, "timeout")),
            Some(Mishap::ReplyLost) => {
                let _ = self.chain.apply(envelope);
                return None;
            }
        };
        Some(match applied {
            Ok(included) if included.successful => (200, record(&included)),
            Ok(_) => rejection(json!({"transaction": "tx_failed", "operations": ["op_underfunded"]})),
            Err(code) => rejection(json!({ "transaction": code })),
        })
    }

    fn get(&self, target: &str) -> (u16, Value) {
        if self.misrouted.is_some_and(|prefix| target.starts_with(prefix)) {
            return (404, json!("<html>No such page</html>"));
        }
        let ((path, query), chain) = (target.split_once('?').unwrap_or((target, "")), self.searched());
        let mut kept = chain.history.iter().rev().filter(|included| included.ledger >= chain.oldest);
        let found = match path.split('/').skip(1).collect::<Vec<_>>()[..] {
            [""] => {
                let chain = self.view.as_ref().unwrap_or(&self.chain);
                let closed_at = Timestamp::from_millis(chain.closed_at * 1000).to_string().replace(".000", "");
                Some(json!({
                    "network_passphrase": chain.passphrase, "history_elder_ledger": chain.oldest,
                    "history_latest_ledger": chain.ledger, "history_latest_ledger_closed_at": closed_at,
                }))
            }
            ["accounts", address] => chain.accounts.get(address).map(|holding| {
                let data = if holding.memo_required { json!({"config.memo_required": "MQ=="}) } else { json!({}) };
                json!({"sequence": holding.sequence.to_string(), "data": data})
            }),
            ["transactions", hash] => kept.find(|included| included.hash == hash).map(record),
            ["accounts", _, "transactions"] => {
                let query = fields(query.as_bytes());
                assert_eq!(query["order"], "desc");
                let before = query.get("cursor").map_or(u32::MAX, |cursor| cursor.parse().unwrap());
                let listed =
                    kept.filter(|it| it.ledger < before && (it.successful || query["include_failed"] == "true"));
                let records: Vec<_> = listed.take(query["limit"].parse().unwrap()).map(record).collect();
                Some(json!({"_embedded": {"records": records}}))
            }
            _ => None,
        };
        found.map_or_else(|| problem(404, "not_found"), |body| (200, body))
    }
}
