//! Azure: a token from Microsoft Entra.

use keelwork_core::Secret;
use reqsign_azure_storage::{
    AzureCliCredentialProvider, ClientCertificateCredentialProvider, ClientSecretCredentialProvider, Credential,
    ImdsCredentialProvider, WorkloadIdentityCredentialProvider,
};
use reqsign_core::{Context, Error, ProvideCredential, Result};

use super::Unsigned;
use super::renewal::{Found, Source, set_header};

const RESOURCE: &str = "https://cognitiveservices.azure.com";
const SCOPE: &str = "https://cognitiveservices.azure.com/.default";

pub(super) struct Entra;

impl Source for Entra {
    type Credential = Secret;

    const REMEDY: &str = "set AZURE_OPENAI_API_KEY, or run `az login`, or set AZURE_TENANT_ID, AZURE_CLIENT_ID and \
                          AZURE_CLIENT_SECRET";

    async fn find(&self, context: &Context) -> Result<Option<Found<Secret>>> {
        let Some(Credential::BearerToken { token, expires_in }) = default_credential(context).await? else {
            return Ok(None);
        };
        let secret = Secret::from(token);
        Ok(Some(Found { credential: secret.clone(), secret, other_secret: None, expires_at: expires_in }))
    }

    async fn present(&self, _: &Context, token: &Secret, mut request: Unsigned<'_>) -> Result<()> {
        set_header(&mut request, "authorization", &format!("Bearer {}", token.expose()))
    }
}

/// The sources are in the order of Microsoft's own clients. An identity that the variables name is the only one tried,
/// so a wrong secret is an error and never a change of identity.
async fn default_credential(context: &Context) -> Result<Option<Credential>> {
    let is_set = |name| context.env_var(name).is_some();
    if let Some(token) = context.env_var("AZURE_OPENAI_AD_TOKEN") {
        Ok(Some(Credential::with_bearer_token(&token, None)))
    } else if is_set("AZURE_CLIENT_SECRET") {
        ClientSecretCredentialProvider::new().with_scope(SCOPE).provide_credential(context).await
    } else if is_set("AZURE_CLIENT_CERTIFICATE_PATH") {
        ClientCertificateCredentialProvider::new().with_scope(SCOPE).provide_credential(context).await
    } else if is_set("AZURE_FEDERATED_TOKEN_FILE") {
        WorkloadIdentityCredentialProvider::new().with_scope(SCOPE).provide_credential(context).await
    } else {
        machine_or_user(context).await
    }
}

/// The machine's managed identity, else the login of the `az` command.
async fn machine_or_user(context: &Context) -> Result<Option<Credential>> {
    let managed = ImdsCredentialProvider::new().with_resource(RESOURCE).provide_credential(context).await;
    let Err(no_identity) = managed else { return managed };
    let login = AzureCliCredentialProvider::new().with_scope(SCOPE).provide_credential(context).await;
    login.map_err(|no_login| {
        Error::credential_invalid(format!("{no_identity}; {no_login}")).set_retryable(no_identity.is_retryable())
    })
}
