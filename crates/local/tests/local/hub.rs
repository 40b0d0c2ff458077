//! A stand-in for the hub. Like the real one, it redirects to another origin for weights.

use std::{collections::VecDeque, net::SocketAddr, sync::Arc};

use keelwork_core::{CancelReason, Cancellation};
use parking_lot::Mutex;
use ring::digest::{SHA1_FOR_LEGACY_USE_ONLY, SHA256, digest};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};

use crate::tiny::Files;

pub(crate) const COMMIT: &str = "0123456789abcdef0123456789abcdef01234567";

/// What goes wrong with one request for weights.
#[derive(Clone)]
pub(crate) enum Fault {
    /// The connection closes after this many bytes.
    Cut(usize),
    /// One bit is wrong.
    Flip,
    /// All of the file is sent, whatever range was asked for.
    NoRange,
    /// The answer is 403.
    Refuse,
    /// Half is sent, and the rest once the signal fires.
    Hold(Cancellation),
}

#[derive(Clone, Debug)]
pub(crate) struct Seen {
    pub(crate) path: String,
    pub(crate) for_weights: bool,
    pub(crate) from: usize,
    pub(crate) authorization: Option<String>,
}

pub(crate) struct Hub {
    pub(crate) address: SocketAddr,
    store: SocketAddr,
    pub(crate) files: Files,
    /// The one repository that it has, and the commit that it answers with, whichever is asked for.
    pub(crate) serving: Mutex<(&'static str, &'static str)>,
    pub(crate) faults: Mutex<VecDeque<Fault>>,
    pub(crate) seen: Mutex<Vec<Seen>>,
    /// Fires when a request is held.
    pub(crate) holding: Cancellation,
}

pub(crate) fn hash(name: &str, bytes: &[u8]) -> String {
    let hash = match name.ends_with(".safetensors") {
        true => digest(&SHA256, bytes),
        false => digest(&SHA1_FOR_LEGACY_USE_ONLY, &[format!("blob {}\0", bytes.len()).as_bytes(), bytes].concat()),
    };
    hash.as_ref().iter().map(|byte| format!("{byte:02x}")).collect()
}

impl Hub {
    /// Serves `files` as the model `maker/tiny`.
    pub(crate) async fn start(files: Files, faults: impl IntoIterator<Item = Fault>) -> Arc<Self> {
        let bind = async || TcpListener::bind("127.0.0.1:0").await.unwrap();
        let listeners = [bind().await, bind().await];
        let [address, store] = listeners.each_ref().map(|listener| listener.local_addr().unwrap());
        let (faults, seen, holding) = (Mutex::new(faults.into_iter().collect()), Mutex::default(), Cancellation::new());
        let serving = Mutex::new(("maker/tiny", COMMIT));
        let hub = Arc::new(Self { address, store, files, serving, faults, seen, holding });
        for listener in listeners {
            let hub = hub.clone();
            tokio::spawn(async move {
                while let Ok((socket, _)) = listener.accept().await {
                    tokio::spawn(hub.clone().answer(socket));
                }
            });
        }
        hub
    }

    /// Where each request for weights began.
    pub(crate) fn weights_asked_from(&self) -> Vec<usize> {
        self.seen.lock().iter().filter(|seen| seen.for_weights).map(|seen| seen.from).collect()
    }

    async fn answer(self: Arc<Self>, mut socket: TcpStream) -> std::io::Result<()> {
        let (for_weights, mut head) = (socket.local_addr()? == self.store, Vec::new());
        let mut lines = BufReader::new(&mut socket).lines();
        while let Some(line) = lines.next_line().await?.filter(|line| !line.is_empty()) {
            head.push(line);
        }
        let header = |start: &str| head.iter().find_map(|line| line.strip_prefix(start));
        let from = header("range: bytes=").map_or(0, |range| range.trim_end_matches('-').parse().unwrap());
        let (path, authorization) = (head[0].split(' ').nth(1).unwrap(), header("authorization: ").map(String::from));
        self.seen.lock().push(Seen { path: path.into(), for_weights, from, authorization });

        let name = path.rsplit('/').next().unwrap();
        let (status, headers, mut body) = self.content(path, name, for_weights);
        let fault = self.faults.lock().pop_front_if(|_| for_weights);
        let status = if matches!(fault, Some(Fault::Refuse)) { 403 } else { status };
        let from = if status != 200 || matches!(fault, Some(Fault::NoRange)) { 0 } else { from };
        let (status, body) = (if from > 0 { 206 } else { status }, &mut body[from..]);
        let start =
            format!("HTTP/1.1 {status} X\r\n{headers}content-length: {}\r\nconnection: close\r\n\r\n", body.len());
        socket.write_all(start.as_bytes()).await?;
        match fault {
            _ if head[0].starts_with("HEAD") => Ok(()),
            Some(Fault::Cut(sent)) => socket.write_all(&body[..sent]).await,
            Some(Fault::Flip) => {
                body[body.len() / 2] ^= 1;
                socket.write_all(body).await
            }
            Some(Fault::Hold(signal)) => {
                socket.write_all(&body[..body.len() / 2]).await?;
                self.holding.cancel(CancelReason::Requested);
                signal.cancelled().await;
                socket.write_all(&body[body.len() / 2..]).await
            }
            Some(Fault::NoRange | Fault::Refuse) | None => socket.write_all(body).await,
        }
    }

    fn content(&self, path: &str, name: &str, for_weights: bool) -> (u16, String, Vec<u8>) {
        let Some(bytes) = self.files.get(name) else { return (404, String::new(), Vec::new()) };
        let (id, commit) = *self.serving.lock();
        let (hash, size, commit) = (hash(name, bytes), bytes.len(), format!("x-repo-commit: {commit}\r\n"));
        if for_weights || path.starts_with("/moved/") {
            (200, format!("etag: W/\"{hash}\"\r\n"), bytes.clone())
        } else if !path.starts_with(&format!("/{id}/resolve/")) {
            (401, String::new(), Vec::new())
        } else if name.ends_with(".safetensors") {
            let facts = format!("x-linked-etag: \"{hash}\"\r\nx-linked-size: {size}\r\n");
            (302, format!("{commit}{facts}location: http://{}/{name}\r\n", self.store), Vec::new())
        } else {
            (307, format!("{commit}location: /moved/{name}\r\n"), Vec::new())
        }
    }
}
