//! Accepting connections, within limits, until it is time to drain.

use std::io::{self, IoSlice};
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use axum::{Router, handler::Handler, middleware};
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use keelwork_core::{Error, Result};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, ReadBuf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, watch};
use tokio::task::JoinSet;
use tokio::time::{Sleep, sleep, timeout};

use crate::{Server, failure::Failure, routes::no_route, unread};

/// The most that is buffered for a connection in each direction, and so the largest request head.
const BUFFER: usize = 64 << 10;
/// The most connections that are being told that there are too many. Any more are just closed.
const MAX_REFUSALS: usize = 256;
/// How long a last reply has to reach its client.
pub(crate) const LINGER: Duration = Duration::from_secs(2);

pub(crate) async fn serve(
    server: Server,
    listener: std::net::TcpListener,
    stop: impl Future<Output = ()>,
) -> Result<()> {
    let listener = listener.set_nonblocking(true).and_then(|()| TcpListener::from_std(listener)).map_err(|cause| {
        Error::new("server.listen", format!("the listener cannot be used: {cause}; bind another")).with_source(cause)
    })?;
    let limits = &server.limits;
    let no_route = no_route.layer(middleware::map_request_with_state(limits.stall, unread::finish_reading));
    let router = server.router().fallback(no_route);
    let connections = slots(limits.connections);
    let refusals = slots(MAX_REFUSALS);
    let mut tasks = JoinSet::new();
    // Connections are accepted while turns drain, so that clients can still cancel, and learn why they are refused.
    let mut drained = pin!(async {
        stop.await;
        tracing::info!(turns = server.agent.activity().turns, "draining");
        server.agent.shutdown(limits.drain).await
    });
    let result = loop {
        let accepted = tokio::select! {
            result = &mut drained => break result,
            Some(_) = tasks.join_next() => continue,
            accepted = listener.accept() => accepted,
        };
        match accepted {
            Ok((stream, _)) => {
                if let Ok(slot) = connections.clone().try_acquire_owned() {
                    let socket = Socket { stream, stall: limits.stall, stalled: None, _slot: slot };
                    tasks.spawn(converse(socket, router.clone(), server.closing.subscribe()));
                } else if let Ok(slot) = refusals.clone().try_acquire_owned() {
                    tracing::info!(limit = limits.connections, "a connection is refused, since there are too many");
                    tasks.spawn(refuse(stream, slot));
                }
            }
            Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
            Err(error) => {
                tracing::warn!(%error, "a connection could not be accepted; check the limit on open files");
                sleep(Duration::from_millis(100)).await;
            }
        }
    };
    drop(listener);
    server.close();
    let _ = timeout(LINGER, async { while tasks.join_next().await.is_some() {} }).await;
    result
}

async fn converse(socket: Socket, router: Router, mut closing: watch::Receiver<bool>) {
    let _ = socket.stream.set_nodelay(true);
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(socket.stall).max_buf_size(BUFFER);
    let mut connection =
        pin!(http.serve_connection(TokioIo::new(socket), TowerToHyperService::new(router)).with_upgrades());
    tokio::select! {
        _ = &mut connection => return,
        _ = closing.wait_for(|closing| *closing) => {}
    }
    connection.as_mut().graceful_shutdown();
    let _ = connection.await;
}

async fn refuse(mut stream: TcpStream, _slot: OwnedSemaphorePermit) {
    let error = Error::new("server.too_many_connections", "this server has too many connections; try again");
    let body = serde_json::to_string(&Failure { error: error.with_retryable(true) }).unwrap_or_default();
    let head =
        "HTTP/1.1 503 Service Unavailable\r\nconnection: close\r\nretry-after: 1\r\ncontent-type: application/json";
    let reply = async {
        // Clients take an answer that comes before their request for a fault of the connection.
        let _ = stream.read(&mut [0; 1024]).await?;
        stream.write_all(format!("{head}\r\ncontent-length: {}\r\n\r\n{body}", body.len()).as_bytes()).await?;
        stream.shutdown().await?;
        // Closing with bytes unread would reset the connection, and the answer could be lost.
        tokio::io::copy(&mut stream, &mut tokio::io::sink()).await
    };
    let _ = timeout(LINGER, reply).await;
}

/// A connection whose writes fail once the client has read nothing for too long. It keeps its slot when it becomes a
/// WebSocket.
struct Socket {
    stream: TcpStream,
    stall: Duration,
    stalled: Option<Pin<Box<Sleep>>>,
    _slot: OwnedSemaphorePermit,
}

impl AsyncRead for Socket {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(cx, buffer)
    }
}

impl AsyncWrite for Socket {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        if let Poll::Ready(written) = Pin::new(&mut self.stream).poll_write_vectored(cx, slices) {
            self.stalled = None;
            return Poll::Ready(written);
        }
        let stall = self.stall;
        ready!(self.stalled.get_or_insert_with(|| Box::pin(sleep(stall))).as_mut().poll(cx));
        Poll::Ready(Err(io::ErrorKind::TimedOut.into()))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}

fn slots(count: usize) -> Arc<Semaphore> {
    Arc::new(Semaphore::new(count.min(Semaphore::MAX_PERMITS)))
}
