//! A real proxy. It is told to pass everything to a server of the test's own, so it looks up no name.

use std::net::SocketAddr;
use std::process::Stdio;

use tokio::io::{AsyncBufReadExt, BufReader, Lines};
use tokio::process::{Child, ChildStdout, Command};

use crate::conversation::hello;
use crate::proxy::{Tunnel, invented};
use crate::server::{Reply, Server};
use crate::tls::Authority;

struct Tinyproxy {
    port: u16,
    _running: (Child, Lines<BufReader<ChildStdout>>, tempfile::TempDir),
}

impl Tinyproxy {
    async fn start(upstream: SocketAddr) -> Self {
        let port = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        let folder = tempfile::tempdir().unwrap();
        let config = folder.path().join("tinyproxy.conf");
        let text = format!(
            "Listen 127.0.0.1\nPort {port}\nLogLevel Info\nBasicAuth ann s3cretword\nUpstream http {upstream}\n"
        );
        std::fs::write(&config, text).unwrap();
        let mut command = Command::new("tinyproxy");
        let mut child = command
            .arg("-dc")
            .arg(config)
            .stdout(Stdio::piped())
            .kill_on_drop(true)
            .spawn()
            .expect("tinyproxy is installed");
        let mut log = BufReader::new(child.stdout.take().unwrap()).lines();
        while !log.next_line().await.unwrap().expect("tinyproxy starts").contains("Accepting connections") {}
        Self { port, _running: (child, log, folder) }
    }

    fn url(&self, password: &str) -> String {
        format!("http://ann:{password}@127.0.0.1:{}", self.port)
    }
}

#[tokio::test]
async fn http_passes_through_it_and_its_password_does_not() {
    let server = Server::replying([Reply::text("Hi")]).await;
    let proxy = Tinyproxy::start(server.address).await;
    let client = invented("http").environment([("HTTP_PROXY", proxy.url("s3cretword"))]).build().await.unwrap();
    for _ in 0..2 {
        assert_eq!(client.reply(hello()).await.unwrap().parts.text(), "Hi");
        let seen = server.last();
        assert!(seen.header("via").is_some_and(|via| via.contains("tinyproxy")), "{seen:?}");
        assert_eq!(seen.header("proxy-authorization"), None);
    }
}

#[tokio::test]
async fn https_is_tunnelled_with_the_right_password_only() {
    let authority = Authority::new();
    let server = authority.server().await;
    let tunnel = Tunnel::to(server.address).await;
    let proxy = Tinyproxy::start(tunnel.address).await;
    // It refuses with 401, not 407, and the HTTP client does not pass a tunnel's status on.
    for (password, expected) in [("mistaken", Err("model.server")), ("s3cretword", Ok("Secure"))] {
        let client = invented("https")
            .environment(authority.trusted([("HTTPS_PROXY", &proxy.url(password))]))
            .build()
            .await
            .unwrap();
        let reply = client.reply(hello()).await;
        assert_eq!(
            reply.as_ref().map(|reply| reply.parts.text()).map_err(|error| error.code()),
            expected.map(Into::into)
        );
    }
}
