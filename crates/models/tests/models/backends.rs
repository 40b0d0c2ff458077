//! A model of the host's own, as a provider beside the servers.

use keelwork_conformance::{ScriptedModel, Step};
use keelwork_core::model::{Model, ModelChoice};
use keelwork_core::{Usage, Usd};
use keelwork_models::{Models, Price};

use crate::conversation::hello;
use crate::server::{NO_VARIABLES, Reply, Server, models};

#[tokio::test]
async fn a_backend_takes_roles_settings_and_prices_like_any_provider() {
    let own = ScriptedModel::new([Step::text("Mine").usage(Usage::new(1_000_000, 0))]);
    let models = Models::new().environment(NO_VARIABLES).backend("own", own.clone()).model("own:large");
    let models = models.price("own:small", Price::new(2.0, 4.0).unwrap()).configure(|options| {
        (options.fast_model, options.max_output_tokens) = (Some("own:small".into()), Some(77));
    });
    let (client, mut request) = (models.build().await.unwrap(), hello());
    client.verify().await.unwrap();
    request.settings.model = Some(ModelChoice::Fast);
    let reply = client.reply(request).await.unwrap();
    assert_eq!((&*reply.parts.text(), reply.cost_usd), ("Mine", Usd::try_from(2.0).ok()));

    let sent = &own.requests()[0].settings;
    assert_eq!((&sent.model, sent.max_output_tokens), (&Some("own:small".into()), Some(77)));
    let profile = client.profile(&ModelChoice::Fast);
    assert_eq!((profile.name.as_deref(), profile.default_output_tokens), (Some("own:small"), Some(77)));
    assert!(profile.rates.is_some());
}

#[tokio::test]
async fn a_backend_can_be_the_fallback() {
    let server = Server::replying([Reply::new(500, "")]).await;
    let models = models(server.endpoint()).backend("own", ScriptedModel::new([Step::text("Mine")])).fallback("own:any");
    assert_eq!(models.build().await.unwrap().reply(hello()).await.unwrap().parts.text(), "Mine");
}

#[tokio::test]
async fn an_endpoint_takes_the_place_of_a_backend_of_its_name() {
    let (server, own) = (Server::replying([Reply::new(400, "")]).await, ScriptedModel::new([]));
    let models = models(server.endpoint()).endpoint("own", server.endpoint()).backend("own", own.clone());
    models.model("own:any").build().await.unwrap().reply(hello()).await.unwrap_err();
    assert_eq!((server.seen().len(), own.requests().len()), (1, 0));
}
