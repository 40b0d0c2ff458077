//! Tokens from Entra.

use super::{AZURE_KEY, Route, TOKEN, is_redacted, token_server};
use crate::conversation::hello;
use crate::server::{Reply, Server};

const ROUTE: Route = Route::AzureResponses;
const SCOPE: &str = "cognitiveservices.azure.com%2F.default";

/// Asks as the application `app` of the tenant `shop`, which proves itself by the variable `proof`.
pub(super) async fn ask_as_application(authority: &Server, proof: (&str, &str)) -> keelwork_core::Result<()> {
    let server = ROUTE.greeting().await;
    let managed_identity = token_server().await;
    let host = format!("http://{}", authority.address);
    let variables = [("AZURE_AUTHORITY_HOST", &*host), ("AZURE_TENANT_ID", "shop"), ("AZURE_CLIENT_ID", "app"), proof];
    let reply = ROUTE.models(&server, &managed_identity, &variables).build().await?.reply(hello()).await;
    assert!(managed_identity.seen().is_empty());
    assert!(authority.last().target == "/shop/oauth2/v2.0/token" && authority.last().text.contains(SCOPE));
    reply.map(drop)
}

#[tokio::test]
async fn an_application_signs_in_with_a_secret_or_a_federated_token() {
    let authority = token_server().await;
    ask_as_application(&authority, ("AZURE_CLIENT_SECRET", "hush-1234abcd")).await.unwrap();
    assert!(authority.last().text.contains("client_secret=hush-1234abcd"));

    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("proof");
    std::fs::write(&file, "from-the-cluster").unwrap();
    ask_as_application(&authority, ("AZURE_FEDERATED_TOKEN_FILE", file.to_str().unwrap())).await.unwrap();
    assert!(authority.last().text.contains("client_assertion=from-the-cluster"));
}

#[tokio::test]
async fn a_wrong_secret_is_an_error_that_does_not_show_it() {
    let authority = Server::new(|_, seen| Reply::error(401, &seen.text)).await;
    let error = ask_as_application(&authority, ("AZURE_CLIENT_SECRET", "hush-1234abcd")).await.unwrap_err();
    assert!(error.code() == "model.auth" && !error.message().contains("hush"), "{error}");
}

#[tokio::test]
async fn a_key_a_given_token_or_a_given_header_is_used_with_no_search() {
    let server = ROUTE.greeting().await;
    let tokens = token_server().await;
    for (name, secret) in [("AZURE_OPENAI_API_KEY", AZURE_KEY), ("AZURE_OPENAI_AD_TOKEN", TOKEN)] {
        let client = ROUTE.models(&server, &tokens, &[(name, secret)]).build().await.unwrap();
        assert!(is_redacted(&client, secret));
        client.reply(hello()).await.unwrap();
    }
    let endpoint = ROUTE.endpoint(&server).header("authorization", format!("Bearer {TOKEN}"));
    ROUTE.models(&server, &tokens, &[]).endpoint("lab", endpoint).build().await.unwrap().reply(hello()).await.unwrap();
    assert!(tokens.seen().is_empty());
}

#[cfg(unix)]
#[tokio::test]
async fn with_no_managed_identity_the_az_commands_login_is_used() {
    let server = ROUTE.greeting().await;
    let no_identity = Server::replying([Reply::error(400, "Identity not found")]).await;
    let folder = tempfile::tempdir().unwrap();
    // `az account get-access-token ..` is then the shell running the script `account`, which it finds in `PATH`.
    std::os::unix::fs::symlink("/bin/bash", folder.path().join("az")).unwrap();
    let script =
        format!(r#"echo "{{\"accessToken\": \"{TOKEN} $3\", \"expires_on\": 4070908800, \"tokenType\": \"Bearer\"}}""#);
    std::fs::write(folder.path().join("account"), script).unwrap();
    let models = ROUTE.models(&server, &no_identity, &[("PATH", folder.path().to_str().unwrap())]);
    models.build().await.unwrap().reply(hello()).await.unwrap();
    assert!(server.last().header("authorization").unwrap().ends_with("cognitiveservices.azure.com/.default"));

    let error = ROUTE.models(&server, &no_identity, &[]).build().await.unwrap().reply(hello()).await.unwrap_err();
    assert!(error.code() == "model.auth" && error.message().contains("az login"), "{error}");
}
