//! HTTP/2, and a client of the host's own.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use futures_util::future::try_join_all;
use hyper::server::conn::http2;
use hyper::{Request, Response, body::Incoming, service::service_fn};
use hyper_util::rt::{TokioExecutor, TokioIo};
use keelwork_models::{Endpoint, Protocol};
use keelwork_support::http::reqwest;
use serde_json::json;
use tokio::{net::TcpListener, sync::Barrier};
use tokio_rustls::TlsAcceptor;

use crate::conversation::hello;
use crate::proxy::invented;
use crate::server::{Reply, Server, models};
use crate::tls::{Authority, INVENTED_HOST};

/// The URL of a server that speaks only HTTP/2, takes 100 streams on a connection, and answers once `callers` requests
/// are waiting. Also its count of connections that carried a request.
async fn http2_server(authority: &Authority, callers: usize) -> (String, Arc<AtomicUsize>) {
    let mut config = (*authority.config).clone();
    config.alpn_protocols = vec![b"h2".to_vec()];
    let acceptor = TlsAcceptor::from(Arc::new(config));
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("https://{}/v1", listener.local_addr().unwrap());
    let used = Arc::new(AtomicUsize::new(0));
    let count = used.clone();
    let barrier = Arc::new(Barrier::new(callers));
    tokio::spawn(async move {
        while let Ok((socket, _)) = listener.accept().await {
            let (acceptor, barrier, count) = (acceptor.clone(), barrier.clone(), count.clone());
            let first_request = std::sync::Once::new();
            let service = service_fn(move |_: Request<Incoming>| {
                first_request.call_once(|| _ = count.fetch_add(1, Ordering::Relaxed));
                let barrier = barrier.clone();
                async move {
                    barrier.wait().await;
                    let event = json!({"choices": [{"delta": {"content": "Two"}, "finish_reason": "stop"}]});
                    Ok::<_, Infallible>(Response::new(format!("data: {event}\n\n")))
                }
            });
            tokio::spawn(async move {
                let Ok(stream) = acceptor.accept(socket).await else { return };
                let mut server = http2::Builder::new(TokioExecutor::new());
                let _ = server.max_concurrent_streams(100).serve_connection(TokioIo::new(stream), service).await;
            });
        }
    });
    (url, used)
}

#[tokio::test]
async fn requests_share_http2_connections_and_do_not_queue_behind_a_full_one() {
    for (callers, connections) in [(10, 1), (110, 2)] {
        let authority = Authority::new();
        let (url, used) = http2_server(&authority, callers).await;
        let client = models(Endpoint::new(url)).environment(authority.trusted([])).build().await.unwrap();
        let replies = try_join_all((0..callers).map(|_| client.reply(hello()))).await.unwrap();
        assert!(replies.iter().all(|reply| reply.parts.text() == "Two"));
        assert_eq!(used.load(Ordering::Relaxed), connections);
    }
}

fn own_client() -> reqwest::ClientBuilder {
    let tls = keelwork_support::tls::builder().with_root_certificates(tokio_rustls::rustls::RootCertStore::empty());
    reqwest::Client::builder().tls_backend_preconfigured(tls.with_no_client_auth()).no_proxy()
}

#[tokio::test]
async fn a_hosts_own_client_carries_the_requests() {
    let server = Server::replying([Reply::text("Hi")]).await;
    let own = own_client().resolve(INVENTED_HOST, server.address).user_agent("host/1");
    // Its own settings hold, so the proxy in the environment is not looked at.
    let client =
        invented("http").environment([("HTTP_PROXY", "gopher://proxy")]).http_client(own).build().await.unwrap();
    assert_eq!(client.reply(hello()).await.unwrap().parts.text(), "Hi");
    assert_eq!(server.last().header("user-agent"), Some("host/1"));
}

#[tokio::test]
async fn no_client_takes_a_key_through_a_redirect() {
    let elsewhere = Server::replying([Reply::text("Hi")]).await;
    let server = Server::replying([Reply::new(307, "").header("location", &elsewhere.url())]).await;
    let models = models(server.endpoint().protocol(Protocol::Anthropic).api_key("sk-test-key"));
    for models in [models.clone(), models.http_client(own_client())] {
        let error = models.build().await.unwrap().reply(hello()).await.unwrap_err();
        assert!(error.message().contains("redirects are not followed"), "{error}");
    }
    assert_eq!(elsewhere.connections(), 0);
}
