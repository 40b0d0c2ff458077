//! What depends on a model's provider: the files that it takes, and the tools that it runs.

use keelwork_conformance::rig::{code, kinds, session, standard};
use keelwork_conformance::{ScriptedModel, Step};
use keelwork_core::hosted::HostedTool::{self, CodeExecution, WebSearch};
use keelwork_core::message::{Extent, Media, MediaSupport, MediaType};
use keelwork_core::{Principal, Role, Usd};
use serde_json::json;

fn agreeing() -> ScriptedModel {
    ScriptedModel::from_fn(|_| Step::text("Yes"))
}

fn hosting() -> ScriptedModel {
    agreeing().with_profile(|profile| {
        profile.hosted.web_search = Some(Usd::from_cents(1));
        profile.hosted.code_execution = Some(Usd::from_cents(3));
    })
}

fn offered(model: &ScriptedModel) -> Vec<Vec<HostedTool>> {
    model.requests().iter().map(|request| request.hosted_tools.iter().collect()).collect()
}

#[tokio::test]
async fn file_that_the_model_does_not_take_is_refused_before_it_is_stored() {
    let model = agreeing().with_profile(|profile| profile.media = MediaSupport::of(|it| it == MediaType::Mp3));
    let session = session(standard().plugin(model)).await;
    let wav = Media::inspected("bytes", MediaType::Wav, Extent::Seconds { seconds: 3 }).unwrap().named("call.wav");
    let error = session.turn("Listen").file(wav.clone()).await.unwrap_err();
    assert_eq!(error.code(), "file.not_accepted");
    assert!(error.message().ends_with(r#"("call.wav", audio/wav, 3 s); convert it to audio/mpeg"#), "{error}");
    assert_eq!(code(session.deliver("1", [wav.into()]).await), "file.not_accepted");
    assert_eq!(kinds(&session).await, [""; 0]);
}

#[tokio::test]
async fn turn_is_refused_a_hosted_tool_without_its_grant_or_a_model_that_has_it() {
    let session = session(standard().plugin(agreeing())).await;
    let search = || session.turn("Look it up").hosted_tool(WebSearch);
    assert_eq!(code(search().grant("hosted.code").await), "hosted.not_granted");
    assert_eq!(code(search().grant("hosted.search").await), "hosted.unsupported");
    assert_eq!(kinds(&session).await, [""; 0]);
}

#[tokio::test]
async fn agents_hosted_tool_is_offered_only_to_turns_that_may_use_it() {
    let model = hosting();
    let session =
        session(standard().plugin(model.clone()).configure("loop", json!({"hosted_tools": ["web_search"]}))).await;
    session.turn("No grant").await.unwrap();
    session.turn("Granted").grant("hosted.search").await.unwrap();
    session.turn("Both").grant("hosted.search").grant("hosted.code").hosted_tool(CodeExecution).await.unwrap();
    session.turn("Not active").grant("hosted.search").only_tools([""; 0]).await.unwrap();
    session.acting_as(Principal::new("visitor", Role::Guest)).turn("A guest").grant("hosted.search").await.unwrap();
    assert_eq!(offered(&model), [vec![], vec![WebSearch], vec![WebSearch, CodeExecution], vec![], vec![]]);
}
