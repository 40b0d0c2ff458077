//! Google's application default credentials.

use serde_json::json;

use super::{Route, token_server};
use crate::conversation::hello;

const ROUTE: Route = Route::VertexGemini;

#[tokio::test]
async fn workload_identity_federation_exchanges_another_issuers_token() {
    let server = ROUTE.greeting().await;
    let tokens = token_server().await;
    let folder = tempfile::tempdir().unwrap();
    let [file, subject] = ["account.json", "subject"].map(|name| folder.path().join(name));
    let account = json!({
        "type": "external_account", "token_url": tokens.url(), "credential_source": {"file": subject},
        "audience": "//iam.googleapis.com/projects/1/locations/global/workloadIdentityPools/p/providers/ci",
        "subject_token_type": "urn:ietf:params:oauth:token-type:jwt",
    });
    std::fs::write(&file, account.to_string()).unwrap();
    std::fs::write(&subject, "from-the-issuer").unwrap();
    let models = ROUTE.models(&server, &tokens, &[("GOOGLE_APPLICATION_CREDENTIALS", file.to_str().unwrap())]);
    models.build().await.unwrap().reply(hello()).await.unwrap();
    assert!(tokens.last().text.contains("from-the-issuer"));
}

#[tokio::test]
async fn a_credentials_file_that_fails_is_an_error_and_the_machines_identity_is_not_used() {
    let server = ROUTE.greeting().await;
    let tokens = token_server().await;
    let folder = tempfile::tempdir().unwrap();
    let bad_key = json!({
        "type": "service_account", "client_email": "a@shop.example", "private_key": "hush-1234", "token_uri": tokens.url(),
    });
    std::fs::write(folder.path().join("damaged"), "{\"private_key\": \"hush-1234").unwrap();
    std::fs::write(folder.path().join("bad-key"), bad_key.to_string()).unwrap();
    for name in ["missing", "damaged", "bad-key"] {
        let file = folder.path().join(name);
        let models = ROUTE.models(&server, &tokens, &[("GOOGLE_APPLICATION_CREDENTIALS", file.to_str().unwrap())]);
        let error = models.build().await.unwrap().reply(hello()).await.unwrap_err();
        assert_eq!(error.code(), "model.auth");
        assert!(error.message().contains("gcloud auth") && !error.message().contains("hush"), "{error}");
    }
    assert_eq!((tokens.seen().len(), server.seen().len()), (0, 0));
}

#[tokio::test]
async fn claude_on_vertex_has_its_makers_limits() {
    let server = Route::VertexClaude.greeting().await;
    let client = ROUTE.models(&server, &server, &[]).build().await.unwrap();
    let info = client.info(format!("lab:{}", Route::VertexClaude.id())).unwrap();
    assert!(info.context_window.is_some());
    assert_eq!(info, client.info("anthropic:claude-sonnet-4-5").unwrap());
}
