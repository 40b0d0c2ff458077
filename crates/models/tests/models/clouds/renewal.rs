//! When a cloud's credential is looked up again.

use std::time::Duration;

use futures_util::future::join_all;
use keelwork_models::Client;

use super::{Route, TOKEN, is_redacted, token, token_server};
use crate::conversation::hello;
use crate::server::{Reply, Server};

const ROUTE: Route = Route::VertexGemini;

async fn pass_minutes(minutes: u64) {
    tokio::time::pause();
    tokio::time::advance(Duration::from_secs(60 * minutes)).await;
    tokio::time::resume();
}

/// The number of the token with which `client` gets an answer.
async fn token_used(client: &Client, server: &Server) -> usize {
    client.reply(hello()).await.unwrap();
    server.last().header("authorization").unwrap().rsplit('-').next().unwrap().parse().unwrap()
}

#[tokio::test]
async fn callers_share_one_token_which_is_renewed_before_it_expires() {
    for route in [Route::VertexGemini, Route::AzureResponses] {
        let server = route.greeting().await;
        let tokens = token_server().await;
        let client = route.models(&server, &tokens, &[]).build().await.unwrap();
        assert!(tokens.seen().is_empty(), "building asks no server");
        assert!(join_all((0..20).map(|_| client.reply(hello()))).await.iter().all(Result::is_ok));
        pass_minutes(54).await;
        assert_eq!(token_used(&client, &server).await, 0);
        pass_minutes(2).await;
        assert_eq!((token_used(&client, &server).await, tokens.seen().len()), (1, 2));
        assert!((0..2).all(|number| is_redacted(&client, &format!("{TOKEN}-{number}"))));
    }
}

#[tokio::test]
async fn a_failed_renewal_leaves_the_old_token_in_use_until_it_expires() {
    let server = ROUTE.greeting().await;
    let tokens = Server::replying([token(0), Reply::error(500, "Down")]).await;
    let client = ROUTE.models(&server, &tokens, &[]).build().await.unwrap();
    token_used(&client, &server).await;
    pass_minutes(57).await;
    for _ in 0..3 {
        assert_eq!((token_used(&client, &server).await, tokens.seen().len()), (0, 2));
    }
    pass_minutes(4).await;
    assert!(join_all((0..20).map(|_| client.reply(hello()))).await.iter().all(Result::is_err));
    assert_eq!((tokens.seen().len(), server.seen().len()), (3, 4), "one search fails them all, and nothing is sent");
}

#[tokio::test]
async fn a_token_that_is_refused_is_replaced_once() {
    let answer = super::play(ROUTE.protocol(), &super::Scene::Text(vec!["Hi"]));
    let server = Server::replying([Reply::error(401, "Revoked"), answer, Reply::error(401, "Revoked")]).await;
    let tokens = token_server().await;
    let client = ROUTE.models(&server, &tokens, &[]).build().await.unwrap();
    assert_eq!(token_used(&client, &server).await, 1);
    assert_eq!(client.reply(hello()).await.unwrap_err().code(), "model.auth");
    assert_eq!(server.seen().len(), 4);
}
