//! The options of a server's OAuth.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// How to sign in to a server. Most servers need none of this, since they register a client when they are asked.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct OAuthOptions {
    /// Whether a person signs in, or the host authenticates itself.
    pub grant: OAuthGrant,
    /// The id of a client that you have created at the server.
    pub client_id: Option<String>,
    /// The environment variable that holds that client's secret.
    pub client_secret_env: Option<String>,
    /// With `client_credentials`: the environment variable that holds that client's private key, in place of a secret.
    /// It is a P-256 or RSA key, as PKCS #8 in PEM.
    pub private_key_env: Option<String>,
    /// The https address of your client's metadata document, for a server that takes one in place of a registration.
    pub client_metadata_url: Option<String>,
    /// The only authorization server to trust. Defaults to the one the MCP server names. Required with a client secret.
    pub issuer: Option<String>,
    /// The scopes to ask for. Defaults to those that the server names.
    pub scopes: Vec<String>,
    /// The port of the client's redirect address, `http://127.0.0.1:PORT/callback`. Defaults to a free port.
    pub redirect_port: Option<u16>,
}

/// Who signs in.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum OAuthGrant {
    /// A person, in a browser.
    #[default]
    AuthorizationCode,
    /// The host, with a client's id and its secret or key.
    ClientCredentials,
}

impl OAuthOptions {
    pub(super) fn fault(&self) -> Option<&'static str> {
        let is_for_a_person = self.grant == OAuthGrant::AuthorizationCode;
        if self.private_key_env.is_some() && (is_for_a_person || self.client_secret_env.is_some()) {
            return Some(
                "`oauth.private_key_env` needs the grant `client_credentials`, and cannot be combined with \
                 `client_secret_env`",
            );
        }
        match (self.grant, &self.client_id, self.client_secret_env.as_ref().or(self.private_key_env.as_ref())) {
            (_, None, Some(_)) => Some("a client's secret or key needs `oauth.client_id`"),
            (_, _, Some(_)) if self.issuer.is_none() => Some(
                "a client's secret or key needs `oauth.issuer`; set it to the authorization server that may receive \
                 the credential",
            ),
            (OAuthGrant::ClientCredentials, _, None) => {
                Some("`client_credentials` needs `oauth.client_id`, and `oauth.client_secret_env` or `private_key_env`")
            }
            (OAuthGrant::AuthorizationCode | OAuthGrant::ClientCredentials, _, _) => None,
        }
    }
}
