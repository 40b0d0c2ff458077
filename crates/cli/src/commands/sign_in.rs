//! A sign-in with a browser, for `mcp login` and `login`.

use std::{future::pending, io, thread};

use keelwork::mcp::{PublicClient, SignIn};
use keelwork::models::{Credential, OAuthClient, OAuthToken, Provider};
use keelwork::{Result, Timestamp};
use serde_json::json;
use tokio::sync::oneshot;

use crate::terminal::{Console, Tone};

/// Shows the page, and waits for the browser. With `--json`, the record has `name` under the key `kind`.
pub(super) async fn complete(sign_in: &SignIn, kind: &str, name: &str, console: &mut Console) -> Result<()> {
    if console.is_json() {
        console.record("sign_in", &json!({kind: name, "url": sign_in.url()}));
    } else {
        console.note(
            Tone::Plain,
            "Open this page. If the browser is on another machine, sign in there and paste the final URL here.",
        );
        console.print(Tone::Plain, sign_in.url());
    }
    finish(sign_in).await
}

/// Signs in to a model's endpoint.
pub(super) async fn to_provider(
    provider: &Provider,
    client: &OAuthClient,
    console: &mut Console,
) -> Result<Credential> {
    let sign_in = SignIn::with_client(PublicClient {
        resource: provider.url.clone(),
        authorization_url: client.authorization_url.clone(),
        token_url: client.token_url.clone(),
        client_id: client.client_id.clone(),
        scopes: client.scopes.clone(),
        redirect_port: client.redirect_port,
    });
    let sign_in = sign_in.await?;
    complete(&sign_in, "provider", &provider.name, console).await?;
    let issued = sign_in.tokens().await?;
    if issued.refresh.is_none() {
        console.note(
            Tone::Warning,
            "No refresh token was issued, so you must log in again when the access token expires.",
        );
    }
    let mut token =
        OAuthToken::new(issued.access, issued.refresh.unwrap_or("".into()), &client.token_url, &client.client_id);
    token.expires_at = issued.lifetime.map(|lifetime| Timestamp::now() + lifetime);
    Ok(Credential::OAuth(token))
}

async fn finish(sign_in: &SignIn) -> Result<()> {
    let (sender, pasted) = oneshot::channel();
    // A read of the runtime's own would keep the command from exiting.
    thread::spawn(move || {
        io::stdin().lines().map_while(Result::ok).find(|line| !line.trim().is_empty()).map(|line| sender.send(line))
    });
    let by_hand = async {
        let Ok(address) = pasted.await else { return pending().await };
        sign_in.finish_at(&address).await
    };
    tokio::select! {
        finished = sign_in.finish() => finished,
        finished = by_hand => finished,
    }
}
