//! The simulated network, as a user's own client meets it.

use keelwork_stellar::simulation::SimulatedNetwork;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::rig::{ISSUER, PAYEE, PAYER, Rig, pay};

#[tokio::test]
async fn payment_moves_lumens_and_costs_a_fee() {
    let rig = Rig::new().await;
    pay(&rig.ada, "10").await;
    let balances = [PAYER, PAYEE, ISSUER].map(|address| rig.horizon.balance(address));
    assert_eq!(balances, [Some(9_899_999_900), Some(10_100_000_000), None]);
}

#[tokio::test]
async fn malformed_requests_are_refused() {
    let network = SimulatedNetwork::start(&[PAYER]).await.unwrap();
    let form = "POST /transactions HTTP/1.1\r\nContent-Type: application/x-www-form-urlencoded\r\nContent-Length: 4";
    for request in [
        format!("{form}\r\n\r\nto=x"),
        format!("{form}\r\n\r\ntx=x"),
        format!("GET /accounts/{PAYER}/transactions?order=desc&limit=many HTTP/1.1\r\n\r\n"),
    ] {
        let mut socket = TcpStream::connect(network.url().trim_start_matches("http://")).await.unwrap();
        socket.write_all(request.as_bytes()).await.unwrap();
        let mut answer = String::new();
        socket.read_to_string(&mut answer).await.unwrap();
        assert!(answer.starts_with("HTTP/1.1 400 "), "{request}: {answer}");
    }
}
