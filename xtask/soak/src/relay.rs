//! A TCP relay on loopback that can be cut, as a network is: nothing passes, and neither end is told.

use std::{io, net::Ipv4Addr};

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;

use crate::Result;

pub(crate) struct Relay {
    pub(crate) port: u16,
    is_cut: watch::Sender<bool>,
}

impl Relay {
    /// Forwards to the loopback port `target`, until the process ends.
    pub(crate) async fn start(target: u16) -> Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let port = listener.local_addr()?.port();
        let (is_cut, link) = watch::channel(false);
        tokio::spawn(async move {
            while let Ok((socket, _)) = listener.accept().await {
                tokio::spawn(join(socket, target, link.clone()));
            }
        });
        Ok(Self { port, is_cut })
    }

    pub(crate) fn cut(&self) {
        self.is_cut.send_replace(true);
    }

    /// What was sent meanwhile now arrives, as TCP's retransmissions would. So the database gets stale writes.
    pub(crate) fn heal(&self) {
        self.is_cut.send_replace(false);
    }
}

async fn join(mut near: TcpStream, target: u16, mut link: watch::Receiver<bool>) -> io::Result<()> {
    until_whole(&mut link).await?;
    let mut far = TcpStream::connect((Ipv4Addr::LOCALHOST, target)).await?;
    near.set_nodelay(true)?;
    far.set_nodelay(true)?;
    let (from_near, to_near) = near.split();
    let (from_far, to_far) = far.split();
    let (sent, received) = tokio::join!(forward(from_near, to_far, link.clone()), forward(from_far, to_near, link));
    sent.and(received)
}

async fn forward(mut from: ReadHalf<'_>, mut to: WriteHalf<'_>, mut link: watch::Receiver<bool>) -> io::Result<()> {
    let mut buffer = vec![0; 16 * 1024];
    loop {
        let read = from.read(&mut buffer).await;
        until_whole(&mut link).await?;
        match read {
            Ok(0) | Err(_) => return to.shutdown().await,
            Ok(length) => to.write_all(&buffer[..length]).await?,
        }
    }
}

async fn until_whole(link: &mut watch::Receiver<bool>) -> io::Result<()> {
    link.wait_for(|is_cut| !is_cut).await.map(drop).map_err(io::Error::other)
}
