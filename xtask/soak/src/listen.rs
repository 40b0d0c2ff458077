//! A loopback HTTP server for JSON requests, which the model and the bank both use.

use std::net::Ipv4Addr;

use http_body_util::BodyExt;
use hyper::{Method, Request, Response, StatusCode, body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use serde_json::Value;
use tokio::net::TcpListener;

use crate::Result;

pub(crate) fn response(status: StatusCode, media_type: &str, body: String) -> Result<Response<String>> {
    Ok(Response::builder().status(status).header("content-type", media_type).body(body)?)
}

/// Answers each POST with `handler`, until the process ends, and gives the URL. An error drops the connection.
pub(crate) async fn start<H, F>(handler: H) -> Result<String>
where
    H: Fn(Value) -> F + Clone + Send + Sync + 'static,
    F: Future<Output = Result<Response<String>>> + Send + 'static,
{
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
    let url = format!("http://{}", listener.local_addr()?);
    tokio::spawn(async move {
        while let Ok((socket, _)) = listener.accept().await {
            let handler = handler.clone();
            let service = service_fn(move |request| answer(request, handler.clone()));
            tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(socket), service));
        }
    });
    Ok(url)
}

async fn answer<F>(request: Request<Incoming>, handler: impl Fn(Value) -> F) -> Result<Response<String>>
where
    F: Future<Output = Result<Response<String>>>,
{
    if request.method() != Method::POST {
        return response(StatusCode::METHOD_NOT_ALLOWED, "text/plain", String::new());
    }
    let body = request.into_body().collect().await?.to_bytes();
    handler(serde_json::from_slice(&body)?).await
}
