//! The loopback address to which a browser comes back after a sign-in.

use std::{io, net::Ipv4Addr, time::Duration};

use keelwork_support::http::Url;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::timeout;

const MAX_REQUEST_BYTES: u64 = 64 << 10;
/// Browsers open connections that they do not use.
const PATIENCE: Duration = Duration::from_secs(2);

pub(super) struct Redirect {
    listener: TcpListener,
    pub(super) url: Url,
}

impl Redirect {
    /// With the port 0, any free one.
    pub(super) async fn listen(port: u16) -> io::Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await?;
        let url = Url::parse(&format!("http://{}/callback", listener.local_addr()?)).map_err(io::Error::other)?;
        Ok(Self { listener, url })
    }

    /// The first address that is asked for with this `state`. Any page can send a request here, so others are ignored.
    pub(super) async fn visited(&self, state: &str) -> io::Result<Url> {
        loop {
            let (mut stream, _) = self.listener.accept().await?;
            let Ok(Ok(target)) = timeout(PATIENCE, target_of(&mut stream)).await else { continue };
            let url = self.url.join(&target).ok().filter(|url| parameter(url, "state").as_deref() == Some(state));
            let (status, text) = match url {
                Some(_) => ("200 OK", "You can close this page."),
                None => ("404 Not Found", "This page does not belong to the sign-in that is in progress."),
            };
            let response =
                format!("HTTP/1.1 {status}\r\ncontent-type: text/plain\r\nconnection: close\r\n\r\n{text}\n");
            let _ = timeout(PATIENCE, stream.write_all(response.as_bytes())).await;
            if let Some(url) = url {
                return Ok(url);
            }
        }
    }
}

pub(super) fn parameter(url: &Url, name: &str) -> Option<String> {
    url.query_pairs().find(|(key, _)| key == name).map(|(_, value)| value.into_owned())
}

/// Reads the whole head, since closing with some unread would reset the connection.
async fn target_of(stream: &mut TcpStream) -> io::Result<String> {
    let mut lines = BufReader::new(stream.take(MAX_REQUEST_BYTES)).lines();
    let first = lines.next_line().await?.unwrap_or_default();
    while lines.next_line().await?.is_some_and(|line| !line.is_empty()) {}
    Ok(first.split(' ').nth(1).unwrap_or_default().to_owned())
}
