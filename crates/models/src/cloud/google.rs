//! Google Cloud: application default credentials.

use keelwork_core::Secret;
use reqsign_core::{Context, ProvideCredential, Result};
use reqsign_google::{
    Credential, EnvCredentialProvider, ServiceAccount, ServiceAccountTokenCredentialProvider,
    VmMetadataCredentialProvider, WellKnownCredentialProvider,
};

use super::Unsigned;
use super::renewal::{Found, Source, set_header};

pub(super) struct Google;

#[derive(Clone)]
pub(super) struct Access {
    token: Secret,
    /// The project that a user's own login is counted against.
    quota_project: Option<String>,
}

impl Source for Google {
    type Credential = Access;

    const REMEDY: &str =
        "run `gcloud auth application-default login`, or set GOOGLE_APPLICATION_CREDENTIALS to a credentials file";

    async fn find(&self, context: &Context) -> Result<Option<Found<Access>>> {
        let Some(credential) = default_credential(context).await? else { return Ok(None) };
        let quota_project =
            context.env_var("GOOGLE_CLOUD_QUOTA_PROJECT").or(credential.quota_project_id().map(Into::into));
        let private_key = credential.service_account().map(|account| account.private_key().into());
        let exchanged = match credential.service_account() {
            Some(account) => exchange(account, context).await?,
            None => Some(credential),
        };
        Ok(exchanged.as_ref().and_then(Credential::token).map(|token| {
            let secret = Secret::from(token.access_token());
            let credential = Access { token: secret.clone(), quota_project };
            Found { credential, secret, other_secret: private_key, expires_at: token.expires_at() }
        }))
    }

    async fn present(&self, _: &Context, access: &Access, mut request: Unsigned<'_>) -> Result<()> {
        const QUOTA_PROJECT: &str = "x-goog-user-project";
        if let Some(project) = access.quota_project.as_ref().filter(|_| !request.headers.contains_key(QUOTA_PROJECT)) {
            set_header(&mut request, QUOTA_PROJECT, project)?;
        }
        set_header(&mut request, "authorization", &format!("Bearer {}", access.token.expose()))
    }
}

/// The library's own chain passes over a file that fails, and would then act as the machine in place of the account
/// that the user chose.
async fn default_credential(context: &Context) -> Result<Option<Credential>> {
    if let Some(named) = EnvCredentialProvider::new().provide_credential(context).await? {
        return Ok(Some(named));
    }
    if let Some(login) = WellKnownCredentialProvider::new().provide_credential(context).await? {
        return Ok(Some(login));
    }
    VmMetadataCredentialProvider::new().provide_credential(context).await
}

/// An access token for a service account's key.
async fn exchange(account: &ServiceAccount, context: &Context) -> Result<Option<Credential>> {
    let mut provider = ServiceAccountTokenCredentialProvider::new(account.clone());
    if let Some(url) = account.token_uri() {
        provider = provider.with_token_uri(url)?;
    }
    provider.provide_credential(context).await
}
