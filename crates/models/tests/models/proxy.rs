//! Proxies. The server has an invented name, which only the test's own proxy can turn into an address.

use std::{net::SocketAddr, sync::Arc};

use keelwork_core::SecretSource;
use keelwork_models::{Endpoint, Models};
use parking_lot::Mutex;
use tokio::io::{AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;

use crate::conversation::hello;
use crate::server::{NO_VARIABLES, Reply, Seen, Server, models, read_request};
use crate::tls::{Authority, INVENTED_HOST};

/// `ann:s3cret@word`, in a URL and in a header.
const CREDENTIALS: (&str, &str) = ("ann:s3cret%40word", "YW5uOnMzY3JldEB3b3Jk");

/// Leads every `CONNECT` to one server.
pub(crate) struct Tunnel {
    pub address: SocketAddr,
    pub seen: Arc<Mutex<Vec<Seen>>>,
    _task: JoinSet<()>,
}

impl Tunnel {
    pub(crate) async fn to(server: SocketAddr) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (address, seen, mut task) =
            (listener.local_addr().unwrap(), Arc::<Mutex<Vec<_>>>::default(), JoinSet::new());
        let log = seen.clone();
        task.spawn(async move {
            loop {
                let mut client = BufReader::new(listener.accept().await.unwrap().0);
                let request = read_request(&mut client).await.unwrap();
                log.lock().push(request);
                client.write_all(b"HTTP/1.1 200 Connection established\r\n\r\n").await.unwrap();
                let _ =
                    tokio::io::copy_bidirectional(&mut client, &mut TcpStream::connect(server).await.unwrap()).await;
            }
        });
        Self { address, seen, _task: task }
    }
}

pub(crate) fn invented(scheme: &str) -> Models {
    models(Endpoint::new(format!("{scheme}://{INVENTED_HOST}/v1")).api_key("sk-test-key"))
}

#[tokio::test]
async fn https_goes_through_a_tunnel_that_sees_no_key() {
    let authority = Authority::new();
    let server = authority.server().await;
    let tunnel = Tunnel::to(server.address).await;
    let proxy = format!("http://{}@{}", CREDENTIALS.0, tunnel.address);
    let client = invented("https").environment(authority.trusted([("https_proxy", &proxy)])).build().await.unwrap();
    assert_eq!(client.reply(hello()).await.unwrap().parts.text(), "Secure");

    let connect = tunnel.seen.lock()[0].clone();
    assert_eq!((&*connect.method, &*connect.target), ("CONNECT", &*format!("{INVENTED_HOST}:443")));
    assert_eq!(connect.header("proxy-authorization"), Some(&*format!("Basic {}", CREDENTIALS.1)));
    assert_eq!((connect.header("authorization"), server.last().header("proxy-authorization")), (None, None));
}

#[tokio::test]
async fn the_option_comes_before_the_variable_and_http_is_sent_to_it_whole() {
    let (chosen, other) = (Server::replying([Reply::text("Hi")]).await, Server::replying([Reply::text("Hi")]).await);
    let environment = [("HTTP_PROXY", other.address.to_string()), ("NO_PROXY", "other.invalid,10.0.0.0/8".into())];
    let models = invented("http").environment(environment);
    models.clone().build().await.unwrap().reply(hello()).await.unwrap();
    let models = models.configure(|options| options.proxy = Some(format!("http://{}", chosen.address).into()));
    models.build().await.unwrap().reply(hello()).await.unwrap();
    for proxy in [chosen, other] {
        let targets: Vec<_> = proxy.seen().into_iter().map(|seen| seen.target).collect();
        assert_eq!(targets, [format!("http://{INVENTED_HOST}/v1/chat/completions")]);
    }
}

#[tokio::test]
async fn loopback_goes_direct() {
    let (server, proxy) = (Server::replying([Reply::text("Hi")]).await, Server::replying([Reply::text("Hi")]).await);
    let models = models(server.endpoint()).configure(|options| options.proxy = Some(proxy.address.to_string().into()));
    models.build().await.unwrap().reply(hello()).await.unwrap();
    assert_eq!((server.connections(), proxy.connections()), (1, 0));
}

/// An unusable proxy is an error exactly where it would be used, which shows the choice without any traffic.
#[tokio::test]
async fn no_proxy_exempts_hosts_and_an_unusable_proxy_is_never_bypassed() {
    let exceptions =
        [("", false), ("*", true), (" a.example, keelwork.invalid", true), (".invalid", true), ("work.invalid", false)];
    for (exceptions, exempt) in exceptions {
        let environment = [("HTTPS_PROXY", "gopher://ann:s3cret-word@127.0.0.1:1"), ("no_proxy", exceptions)];
        let verdict = invented("https").environment(environment).build().await.unwrap().verify().await;
        assert_eq!(verdict.is_ok(), exempt, "{exceptions}");
        assert!(
            verdict
                .err()
                .is_none_or(|error| error.message().contains("`HTTPS_PROXY`") && !error.message().contains("s3cret"))
        );
    }
}

#[tokio::test]
async fn a_proxys_credentials_are_redacted_in_every_form() {
    let proxy = Server::new(|_, seen| Reply::error(407, &format!("s3cret@word {:?}", seen.headers))).await;
    let url = format!("http://{}@{}", CREDENTIALS.0, proxy.address);
    for scheme in ["http", "https"] {
        let models =
            invented(scheme).environment(NO_VARIABLES).configure(|options| options.proxy = Some(url.as_str().into()));
        let client = models.clone().build().await.unwrap();
        let error = client.reply(hello()).await.unwrap_err();
        let shown = format!("{error} {models:?} {client:?}");
        assert_eq!(error.code(), "model.auth");
        assert!(!shown.contains("s3cret") && !shown.contains(CREDENTIALS.1), "{shown}");
        assert!(client.secrets().contains(&"s3cret%40word".into()));
    }
}

#[tokio::test]
async fn the_option_no_proxy_takes_the_place_of_the_variable() {
    for (option, variable, exempt) in [("10.0.0.0/8, .invalid", "", true), ("", "*", false)] {
        let models = invented("https").environment([("ALL_PROXY", "gopher://proxy"), ("NO_PROXY", variable)]);
        let client = models.configure(|options| options.no_proxy = Some(option.into())).build().await.unwrap();
        assert_eq!(client.verify().await.is_ok(), exempt, "{option}");
    }
}

/// Serves one client by RFC 1928 and 1929, and leads it to `server`. Gives the user, the password and the host asked for.
async fn socks5(listener: TcpListener, server: SocketAddr) -> [String; 3] {
    async fn field(client: &mut TcpStream, after: usize) -> String {
        client.read_exact(&mut vec![0; after]).await.unwrap();
        let mut text = vec![0; client.read_u8().await.unwrap().into()];
        client.read_exact(&mut text).await.unwrap();
        String::from_utf8(text).unwrap()
    }
    let mut client = listener.accept().await.unwrap().0;
    let _methods = field(&mut client, 1).await;
    client.write_all(&[5, 2]).await.unwrap();
    let user = field(&mut client, 1).await;
    let password = field(&mut client, 0).await;
    client.write_all(&[1, 0]).await.unwrap();
    let host = field(&mut client, 4).await;
    let _port = client.read_u16().await.unwrap();
    client.write_all(&[5, 0, 0, 1, 0, 0, 0, 0, 0, 0]).await.unwrap();
    let mut server = TcpStream::connect(server).await.unwrap();
    tokio::spawn(async move { tokio::io::copy_bidirectional(&mut client, &mut server).await });
    [user, password, host]
}

#[tokio::test]
async fn http_and_https_go_through_a_socks_proxy() {
    let authority = Authority::new();
    for (scheme, server) in [("https", authority.server().await), ("http", Server::replying([Reply::text("Hi")]).await)]
    {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let proxy = format!("socks5h://{}@{}", CREDENTIALS.0, listener.local_addr().unwrap());
        let client = invented(scheme).environment(authority.trusted([("ALL_PROXY", &proxy)])).build().await.unwrap();
        let (reply, asked) = tokio::join!(client.reply(hello()), socks5(listener, server.address));
        reply.unwrap();
        assert_eq!(asked, ["ann", "s3cret@word", INVENTED_HOST]);
        assert!(client.secrets().contains(&"s3cret@word".into()));
    }
}
