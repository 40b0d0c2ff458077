//! A payment over HTTPS, with certificates made for the test.

use std::{env, fs, io, process::Command, sync::Arc};

use keelwork::{message::ToolStatus, sessions::MemoryLog};
use keelwork_stellar::simulation::SimulatedNetwork;
use keelwork_stellar::{KeySigner, Stellar};
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::{ServerConfig, crypto::ring, pki_types::PrivateKeyDer};

use crate::rig::*;

/// Serves `horizon` over TLS. It returns the URL, and the certificate as PEM.
async fn secure(horizon: &SimulatedNetwork) -> (String, String) {
    let made = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    let key = PrivateKeyDer::Pkcs8(made.signing_key.serialize_der().into());
    #[allow(deprecated)]
    let config = ServerConfig::builder_with_provider(ring::default_provider().into());
    let config = config.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
    let acceptor = TlsAcceptor::from(Arc::new(config.with_single_cert(vec![made.cert.der().clone()], key).unwrap()));
    let (listener, behind) = (TcpListener::bind("127.0.0.1:0").await.unwrap(), horizon.url().replace("http://", ""));
    let url = format!("https://{}", listener.local_addr().unwrap());
    tokio::spawn(async move {
        while let Ok((socket, _)) = listener.accept().await {
            tokio::spawn(relay(acceptor.clone(), socket, behind.clone()));
        }
    });
    (url, made.cert.pem())
}

async fn relay(acceptor: TlsAcceptor, socket: TcpStream, behind: String) -> io::Result<(u64, u64)> {
    let mut outer = acceptor.accept(socket).await?;
    let mut inner = TcpStream::connect(behind).await?;
    tokio::io::copy_bidirectional(&mut outer, &mut inner).await
}

/// Prints the result of the step at which it ends.
async fn try_to_pay(url: String) {
    let stellar = Stellar::new().configure(|options| options.horizon_url = Some(url));
    let stellar = stellar.wallet("main", wallet()).signer("main", KeySigner::new(secret(0)).unwrap());
    let agent = agent(stellar, Arc::new(MemoryLog::new())).await;
    let ada = agent.session("ada", "a").await.unwrap();
    let mut result = try_prepare(&ada, order("1")).await;
    if result.status == ToolStatus::Ok {
        result = submit(&ada, &submission(&result)).await;
    }
    println!("{}", result.parts.text());
}

/// The trusted roots belong to a process, so this runs itself in others.
#[tokio::test]
async fn a_server_is_believed_only_if_its_certificate_is_trusted() {
    if let Ok(url) = env::var("HORIZON_TO_PAY") {
        return try_to_pay(url).await;
    }
    let (horizon, folder) = (SimulatedNetwork::start(&[PAYER, PAYEE]).await.unwrap(), tempfile::tempdir().unwrap());
    let ((url, own), (_, another)) = (secure(&horizon).await, secure(&horizon).await);
    for (trusted, said, payments) in [(another, "invalid peer certificate", 0), (own, "Paid 1 XLM", 1)] {
        let roots = folder.path().join("roots.pem");
        fs::write(&roots, trusted).unwrap();
        let mut child = Command::new(env::current_exe().unwrap());
        child.args(["a_server_is_believed_only_if_its_certificate_is_trusted", "--nocapture"]);
        child.env("HORIZON_TO_PAY", &url).env("SSL_CERT_FILE", roots).env_remove("SSL_CERT_DIR");
        let output = tokio::task::spawn_blocking(move || child.output()).await.unwrap().unwrap();
        assert!(String::from_utf8_lossy(&output.stdout).contains(said), "{output:?}");
        assert_eq!(horizon.payments(), payments);
    }
}
