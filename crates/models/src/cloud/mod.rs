//! Signing requests with the identity that a cloud's own tools would use.
//!
//! The `reqsign` crates find the credentials and make AWS's signatures. This module gives them the client's environment
//! and connections, and decides when a credential is renewed.

#[cfg(feature = "bedrock")]
mod aws;
#[cfg(feature = "azure")]
mod azure;
#[cfg(feature = "cloud")]
mod context;
#[cfg(feature = "cloud")]
mod crypto;
#[cfg(feature = "vertex")]
mod google;
#[cfg(feature = "cloud")]
mod renewal;

use std::sync::Arc;

#[cfg(feature = "bedrock")]
pub(crate) use aws::with_aws_regions;
use keelwork_core::{BoxFuture, Secret};
use keelwork_support::http::reqwest::header::HeaderMap;

use crate::credentials::Secrets;
use crate::transport::{Transport, Url};
use crate::{Cloud, Endpoint, Environment, wire::Fault};

/// A post that is ready but for its credentials.
pub(crate) struct Unsigned<'a> {
    pub url: &'a Url,
    pub body: &'a [u8],
    pub headers: &'a mut HeaderMap,
}

/// Who the process is to a cloud.
pub(crate) trait Identity: Send + Sync {
    /// Adds the credentials to `request`, and their secrets to `secrets`. Returns a secret that tells them from others.
    ///
    /// If they are the ones that the cloud has `refused`, they are looked up again first.
    fn sign<'a>(
        &'a self,
        request: Unsigned<'a>,
        refused: Option<&'a Secret>,
        secrets: &'a Secrets,
    ) -> BoxFuture<'a, Result<Secret, Fault>>;
}

/// The identity for `endpoint`, whose base URL is `url`. Nothing is looked up yet.
#[cfg_attr(not(feature = "cloud"), expect(unused_variables))]
pub(crate) fn identity(
    cloud: Cloud,
    endpoint: &Endpoint,
    url: &Url,
    environment: &Environment,
    transport: &Arc<Transport>,
) -> Option<Box<dyn Identity>> {
    // A server on this machine is a stand-in or an emulator, and has no use for the machine's own identity.
    #[cfg(feature = "cloud")]
    let context = context::new(environment, transport, endpoint.instance_metadata.unwrap_or(!url.is_loopback()));
    match cloud {
        #[cfg(feature = "bedrock")]
        Cloud::Bedrock => Some(Box::new(renewal::Renewed::new(aws::Aws::new(endpoint), context))),
        #[cfg(feature = "vertex")]
        Cloud::Vertex => Some(Box::new(renewal::Renewed::new(google::Google, context))),
        #[cfg(feature = "azure")]
        Cloud::Azure => Some(Box::new(renewal::Renewed::new(azure::Entra, context))),
        #[allow(unreachable_patterns)]
        _ => None,
    }
}
