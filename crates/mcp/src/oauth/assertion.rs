//! Client credentials with a private key (RFC 7523). `rmcp` has this too, but only on a second cryptography library.

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use keelwork_core::{Secret, Timestamp, Unique};
use keelwork_support::http::Url;
use keelwork_support::tls::rustls::pki_types::{PrivatePkcs8KeyDer, pem::PemObject};
use ring::rand::SystemRandom;
use ring::signature::{ECDSA_P256_SHA256_FIXED_SIGNING, EcdsaKeyPair, RSA_PKCS1_SHA256, RsaKeyPair};
use rmcp::transport::auth::{AuthorizationMetadata, OAuthHttpClientError, StoredCredentials};
use serde_json::{Value, json};

use super::{Account, client::OAuthClient};

const LIFETIME_SECONDS: u64 = 300;
const UNREADABLE: &str = "the private key is not a P-256 or RSA key, as PKCS #8 in PEM";

impl Account {
    pub(super) async fn exchange_assertion(
        &self,
        metadata: &AuthorizationMetadata,
        client_id: &str,
        key: &Secret,
        scopes: Vec<String>,
    ) -> Result<StoredCredentials, OAuthHttpClientError> {
        let now = Timestamp::now().since(Timestamp::default()).as_secs();
        let claims = json!({
            "iss": client_id,
            "sub": client_id,
            "aud": metadata.issuer.as_ref().ok_or("its authorization server names no issuer")?,
            "iat": now,
            "exp": now + LIFETIME_SECONDS,
            "jti": Unique::random().to_string(),
        });
        let form = form_urlencoded::Serializer::new(String::new())
            .append_pair("grant_type", "client_credentials")
            .append_pair("client_assertion_type", "urn:ietf:params:oauth:client-assertion-type:jwt-bearer")
            .append_pair("client_assertion", &signed(&claims, key)?)
            .append_pair("resource", self.url.as_str())
            .extend_pairs((!scopes.is_empty()).then(|| ("scope", scopes.join(" "))))
            .finish();
        let client = OAuthClient::new(&self.trusted_origin);
        let response = client.post_form(Url::parse(&metadata.token_endpoint)?, form).await?;
        if !response.status().is_success() {
            return Err(format!("HTTP {}: {}", response.status(), String::from_utf8_lossy(response.body())).into());
        }
        let tokens = serde_json::from_slice(response.body())?;
        Ok(StoredCredentials::new(client_id.to_owned(), Some(tokens), scopes, Some(now))
            .with_issuer(metadata.issuer.clone()))
    }
}

/// `claims` as a JSON Web Token.
fn signed(claims: &Value, pem: &Secret) -> Result<String, &'static str> {
    let key = PrivatePkcs8KeyDer::from_pem_slice(pem.expose().as_bytes()).map_err(|_| UNREADABLE)?;
    let random = SystemRandom::new();
    let encode = |part: &Value| URL_SAFE_NO_PAD.encode(part.to_string());
    let message = |algorithm: &str| format!("{}.{}", encode(&json!({ "alg": algorithm })), encode(claims));
    let (message, signature) =
        match EcdsaKeyPair::from_pkcs8(&ECDSA_P256_SHA256_FIXED_SIGNING, key.secret_pkcs8_der(), &random) {
            Ok(pair) => {
                let message = message("ES256");
                let signature = pair.sign(&random, message.as_bytes()).map_err(|_| UNREADABLE)?;
                (message, signature.as_ref().to_vec())
            }
            Err(_) => {
                let pair = RsaKeyPair::from_pkcs8(key.secret_pkcs8_der()).map_err(|_| UNREADABLE)?;
                let message = message("RS256");
                let mut signature = vec![0; pair.public().modulus_len()];
                pair.sign(&RSA_PKCS1_SHA256, &random, message.as_bytes(), &mut signature).map_err(|_| UNREADABLE)?;
                (message, signature)
            }
        };
    Ok(format!("{message}.{}", URL_SAFE_NO_PAD.encode(signature)))
}
