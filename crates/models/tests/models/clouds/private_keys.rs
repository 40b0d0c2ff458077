//! Signing in with an RSA key, which `openssl` makes for each test.

use std::process::Command;

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use ring::signature::{KeyPair, RsaKeyPair, UnparsedPublicKey, VerificationAlgorithm};
use ring::signature::{RSA_PKCS1_2048_8192_SHA256, RSA_PSS_2048_8192_SHA256};
use serde_json::{Value, json};
use tokio_rustls::rustls::pki_types::{PrivateKeyDer, pem::PemObject};

use super::{Route, TOKEN, azure::ask_as_application, is_redacted, token_server};
use crate::conversation::hello;

/// A key in PKCS #8, as PEM.
fn new_key() -> String {
    let arguments = ["genpkey", "-algorithm", "RSA", "-pkeyopt", "rsa_keygen_bits:2048"];
    let output = Command::new("openssl").args(arguments).output().expect("this test needs `openssl`");
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

/// The claims of the JWT in the field `name` of `form`, which the key `pem` must have signed.
fn verified_claims(form: &str, name: &str, pem: &str, algorithm: &'static dyn VerificationAlgorithm) -> Value {
    let jwt = form.split('&').find_map(|field| field.strip_prefix(&format!("{name}="))).unwrap();
    let (signed, signature) = jwt.rsplit_once('.').unwrap();
    let key = RsaKeyPair::from_pkcs8(PrivateKeyDer::from_pem_slice(pem.as_bytes()).unwrap().secret_der()).unwrap();
    let public = UnparsedPublicKey::new(algorithm, key.public_key());
    public.verify(signed.as_bytes(), &URL_SAFE_NO_PAD.decode(signature).unwrap()).unwrap();
    serde_json::from_slice(&URL_SAFE_NO_PAD.decode(signed.split_once('.').unwrap().1).unwrap()).unwrap()
}

#[tokio::test]
async fn a_service_accounts_key_is_exchanged_for_a_token_from_either_place_for_its_file() {
    let pem = new_key();
    let server = Route::VertexGemini.greeting().await;
    let tokens = token_server().await;
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("application_default_credentials.json");
    let account = json!({
        "type": "service_account", "client_email": "agent@shop.example", "private_key": pem,
        "token_uri": tokens.url(), "quota_project_id": "billing",
    });
    std::fs::write(&file, account.to_string()).unwrap();
    for (name, path) in [("GOOGLE_APPLICATION_CREDENTIALS", &*file), ("CLOUDSDK_CONFIG", folder.path())] {
        let client =
            Route::VertexGemini.models(&server, &tokens, &[(name, path.to_str().unwrap())]).build().await.unwrap();
        client.reply(hello()).await.unwrap();
        let claims = verified_claims(&tokens.last().text, "assertion", &pem, &RSA_PKCS1_2048_8192_SHA256);
        assert_eq!(claims["iss"], "agent@shop.example");
        assert_eq!(claims["scope"], "https://www.googleapis.com/auth/cloud-platform");
        assert_eq!(server.last().header("x-goog-user-project"), Some("billing"));
        assert!(is_redacted(&client, &pem) && is_redacted(&client, &format!("{TOKEN}-{}", tokens.seen().len() - 1)));
    }
}

#[tokio::test]
async fn an_application_signs_in_to_entra_with_a_certificate() {
    let pem = new_key();
    let certificate = rcgen::CertificateParams::default().self_signed(&rcgen::KeyPair::from_pem(&pem).unwrap());
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("application.pem");
    std::fs::write(&file, certificate.unwrap().pem() + &pem).unwrap();
    let authority = token_server().await;
    ask_as_application(&authority, ("AZURE_CLIENT_CERTIFICATE_PATH", file.to_str().unwrap())).await.unwrap();
    let claims = verified_claims(&authority.last().text, "client_assertion", &pem, &RSA_PSS_2048_8192_SHA256);
    assert_eq!(claims["sub"], "app");
}
