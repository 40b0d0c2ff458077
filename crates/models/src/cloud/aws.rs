//! AWS: the default credential chain, and Signature Version 4.

use std::sync::Arc;

use reqsign_aws_v4::{
    Credential, DefaultCredentialProvider, PayloadChecksumMode, PayloadHash, PercentEncodingMode, RequestSigner,
    SharedConfig, UriPathNormalizationMode,
};
use reqsign_core::{Context, Error, ProvideCredential, Result, SignRequest, StaticEnv, hash::hex_sha256};

use super::renewal::{Found, Source};
use super::{Unsigned, context, crypto::Ring};
use crate::config::NO_AWS_REGION;
use crate::{Cloud, Endpoint, Environment, ModelsOptions, Settings, transport::Transport};

pub(super) struct Aws {
    chain: DefaultCredentialProvider,
    has_named_profile: bool,
    /// `None` if no region is known. An endpoint with a `url` and an API key needs none.
    signer: Option<RequestSigner>,
}

impl Aws {
    pub(super) fn new(endpoint: &Endpoint) -> Self {
        let chain = match &endpoint.profile {
            // As in AWS's own tools, a profile that is asked for by name comes before the keys in the environment.
            Some(profile) => DefaultCredentialProvider::builder().with_profile(profile).no_env().no_ecs().no_imds(),
            None => DefaultCredentialProvider::builder(),
        };
        let signer = endpoint.region.as_ref().map(|region| {
            RequestSigner::new("bedrock", region)
                .with_percent_encoding_mode(PercentEncodingMode::Double)
                .with_uri_path_normalization_mode(UriPathNormalizationMode::Enabled)
                .with_payload_checksum_mode(PayloadChecksumMode::NoHeader)
        });
        Self { chain: chain.build(), has_named_profile: endpoint.profile.is_some(), signer }
    }

    fn signer(&self) -> Result<&RequestSigner> {
        self.signer.as_ref().ok_or_else(|| Error::config_invalid(NO_AWS_REGION))
    }
}

impl Source for Aws {
    type Credential = Credential;

    const REMEDY: &str = "set AWS_BEARER_TOKEN_BEDROCK to an API key, or sign in as you would for the `aws` command, \
                          for example with AWS_PROFILE and `aws sso login`";

    async fn find(&self, context: &Context) -> Result<Option<Found<Credential>>> {
        self.signer()?;
        let context = if self.has_named_profile { without_web_identity(context) } else { context.clone() };
        Ok(self.chain.provide_credential(&context).await?.map(|credential| {
            let key = credential.secret_access_key.as_str().into();
            let (secret, other_secret) = match credential.session_token.as_deref() {
                Some(token) => (token.into(), Some(key)),
                None => (key, None),
            };
            Found { secret, other_secret, expires_at: credential.expires_in, credential }
        }))
    }

    async fn present(&self, context: &Context, credential: &Credential, request: Unsigned<'_>) -> Result<()> {
        let (mut head, ()) = http::Request::post(request.url.parsed().as_str()).body(())?.into_parts();
        head.headers = std::mem::take(request.headers);
        head.extensions.insert(PayloadHash::new(hex_sha256(&Ring, request.body)?)?);
        self.signer()?.sign_request(context, &mut head, Some(credential), None).await?;
        // The HTTP client writes it, in the form that its version of HTTP has.
        head.headers.remove(http::header::HOST);
        *request.headers = head.headers;
        Ok(())
    }
}

/// `context` without the role that a cluster puts in the environment, which the chain would prefer to a profile's own.
fn without_web_identity(context: &Context) -> Context {
    let mut envs = context.env_vars();
    envs.remove("AWS_ROLE_ARN");
    envs.remove("AWS_WEB_IDENTITY_TOKEN_FILE");
    context.clone().with_env(StaticEnv { home_dir: context.home_dir(), envs })
}

/// Gives each Bedrock endpoint that has no region the one in AWS's variables or in its profile. The files are read
/// only if `options` use Bedrock.
pub(crate) async fn with_aws_regions(
    mut options: ModelsOptions,
    environment: &Environment,
    transport: &Arc<Transport>,
) -> ModelsOptions {
    let name = Cloud::Bedrock.name();
    let is_named = options.over(Settings::default()).models().any(|(_, model)| model.split(':').next() == Some(name));
    if is_named && options.cloud_of(name).is_some() {
        options.endpoints.entry(name.into()).or_default();
    }
    for (name, endpoint) in &mut options.endpoints {
        if Cloud::of(name, Some(endpoint)) == Some(Cloud::Bedrock) && endpoint.region.is_none() {
            let files = endpoint.profile.iter().fold(SharedConfig::new(), SharedConfig::with_profile);
            // A file that cannot be parsed is reported if credentials are looked for in it.
            let profile = files.load(&context::new(environment, transport, false)).await.ok();
            endpoint.region = profile.and_then(|profile| profile.region().map(Into::into));
        }
    }
    options
}

#[cfg(test)]
mod tests {
    use http::HeaderMap;

    use super::*;
    use crate::transport::Url;

    /// The signatures are those that botocore 1.45.11 makes for the same requests. No server can set the client's clock,
    /// so this is no integration test.
    #[tokio::test]
    async fn signatures_are_botocores() {
        let cases = [
            (
                "https://bedrock-runtime.us-east-1.amazonaws.com/model/us.anthropic.claude-sonnet-4-5-20250929-v1%3A0/converse-stream",
                None,
                "x-amz-date;x-team, Signature=2c692d8e340c7bee537707b00743900cd8160ebb1c3f5dddba48d286a1ffda07",
            ),
            (
                "https://gateway.example:8443/aws/model/arn%3Aaws%3Abedrock%3Aus-east-1%3A123456789012%3Ainference-profile%2Fus.amazon.nova-pro-v1%3A0/converse?team=a%20b&app=x",
                Some("session/token+1=="),
                "x-amz-date;x-amz-security-token;x-team, Signature=7031360d624cc88111879131a416ff1d58aabc7216507511ba69979faeb7d6c2",
            ),
        ];
        let mut aws = Aws::new(&Endpoint::default().region("us-east-1"));
        aws.signer = aws.signer.map(|signer| signer.with_time("2027-01-02T03:04:05Z".parse().unwrap()));
        for (url, token, ending) in cases {
            let credential = Credential {
                access_key_id: "AKIDEXAMPLE".into(),
                secret_access_key: "an-example/secret+key".into(),
                session_token: token.map(Into::into),
                expires_in: None,
            };
            let mut headers = HeaderMap::new();
            headers.insert("content-type", "application/json".parse().unwrap());
            headers.insert("x-team", "two  words".parse().unwrap());
            let url = Url::parse(url).unwrap();
            let request = Unsigned { url: &url, body: r#"{"messages":"é"}"#.as_bytes(), headers: &mut headers };
            aws.present(&Context::new().with_crypto(Ring), &credential, request).await.unwrap();
            let start = "AWS4-HMAC-SHA256 Credential=AKIDEXAMPLE/20270102/us-east-1/bedrock/aws4_request";
            assert_eq!(headers["authorization"], format!("{start}, SignedHeaders=content-type;host;{ending}"));
        }
    }
}
