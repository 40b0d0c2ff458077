//! How a name becomes addresses.

use std::{io, net::IpAddr};

use keelwork_core::async_trait;

/// Looks up a host's addresses in place of the system. An async closure from a `String` is one.
#[async_trait]
pub trait Resolver: Send + Sync + 'static {
    /// The addresses of `host`, which is in lower-case ASCII. They are checked, and no others are connected to.
    async fn resolve(&self, host: &str) -> io::Result<Vec<IpAddr>>;
}

#[async_trait]
impl<R, F> Resolver for R
where
    R: Fn(String) -> F + Send + Sync + 'static,
    F: Future<Output = io::Result<Vec<IpAddr>>> + Send,
{
    async fn resolve(&self, host: &str) -> io::Result<Vec<IpAddr>> {
        self(host.to_owned()).await
    }
}

pub(crate) async fn system(host: String) -> io::Result<Vec<IpAddr>> {
    Ok(tokio::net::lookup_host((host, 0)).await?.map(|address| address.ip()).collect())
}
