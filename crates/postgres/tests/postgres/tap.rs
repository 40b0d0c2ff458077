//! A relay between a store and its server, which sees what passes and can lose it.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio_postgres::config::{Config, Host};

use crate::fixture::{Site, soon};

/// What happens to the server's answer to a commit.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) enum Answers {
    #[default]
    Pass,
    HangUp,
    Vanish,
}

/// For each connection, what the client sent between one answer and the next: its round trips.
type Trips = Vec<Vec<String>>;

#[derive(Clone, Default)]
pub(crate) struct Tap {
    pub(crate) answers: Arc<Mutex<Answers>>,
    /// How many more transactions may end before every connection falls silent for good, if there is a limit.
    pub(crate) commits_left: watch::Sender<Option<usize>>,
    trips: watch::Sender<Trips>,
}

impl Tap {
    /// The tap, and `site` as it is reached through it.
    pub(crate) async fn on(site: &Site) -> (Self, Site) {
        let config: Config = site.url.parse().unwrap();
        let (Host::Tcp(host), port) = (config.get_hosts()[0].clone(), config.get_ports()[0]) else {
            panic!("the test server must be reached by TCP");
        };
        let tap = Self::default();
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = site.url.replace(&format!("{host}:{port}"), &listener.local_addr().unwrap().to_string());
        let relay = tap.clone();
        tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                let server = TcpStream::connect((&*host, port)).await.unwrap();
                tokio::spawn(relay.clone().carry(client, server));
            }
        });
        (tap, Site { url, ..site.clone() }.with("sslmode=disable"))
    }

    async fn carry(self, mut client: TcpStream, mut server: TcpStream) -> std::io::Result<()> {
        client.set_nodelay(true).and(server.set_nodelay(true))?;
        let mut place = 0;
        let mut answered = true;
        let mut is_commit = false;
        self.trips.send_modify(|trips| {
            place = trips.len();
            trips.push(Vec::new());
        });
        let mut up = vec![0; 1 << 16];
        let mut down = vec![0; 1 << 16];
        loop {
            tokio::select! {
                read = client.read(&mut up) => {
                    let sent @ [_, ..] = &up[..read?] else { return Ok(()) };
                    if *self.commits_left.borrow() == Some(0) {
                        continue;
                    }
                    self.trips.send_modify(|trips| {
                        trips[place].extend(std::mem::take(&mut answered).then(String::new));
                        let trip = trips[place].last_mut().unwrap();
                        *trip += &String::from_utf8_lossy(sent);
                        is_commit = trip.contains("commit_session($1");
                    });
                    server.write_all(sent).await?;
                    if sent.ends_with(b"COMMIT\0") {
                        self.commits_left.send_modify(|left| *left = left.map(|left| left.saturating_sub(1)));
                    }
                }
                read = server.read(&mut down) => {
                    let answer @ [_, ..] = &down[..read?] else { return Ok(()) };
                    answered = true;
                    let has_committed = is_commit && answer.windows(7).any(|bytes| bytes == b"COMMIT\0");
                    let fate = if has_committed { *self.answers.lock() } else { Answers::Pass };
                    match fate {
                        Answers::Pass => client.write_all(answer).await?,
                        Answers::HangUp => return Ok(()),
                        Answers::Vanish => {}
                    }
                }
            }
        }
    }

    pub(crate) fn trips(&self) -> Trips {
        self.trips.borrow().clone()
    }

    /// Waits until the round trips so far, on all connections, satisfy `condition`.
    pub(crate) async fn until(&self, condition: impl Fn(&[&String]) -> bool) {
        let holds = |trips: &Trips| condition(&Vec::from_iter(trips.iter().flatten()));
        soon(self.trips.subscribe().wait_for(holds)).await.unwrap();
    }
}
