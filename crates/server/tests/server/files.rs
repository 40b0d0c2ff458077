//! Files and hosted tools in a request.

use base64::{Engine, prelude::BASE64_STANDARD};
use keelwork_conformance::{ScriptedModel, Step, files};
use keelwork_core::message::{MediaSupport, MediaType};
use keelwork_core::{Usd, hosted::HostedTool};
use serde_json::{Value, json};

use crate::site::{PIXEL, Site, agent};

const TURNS: &str = "/sessions/s/turns";

fn file(name: &str, bytes: impl AsRef<[u8]>) -> Value {
    json!({ "type": "file", "name": name, "data": BASE64_STANDARD.encode(bytes) })
}

fn given(model: &ScriptedModel) -> Vec<String> {
    model.requests()[0].messages[0].parts().media().map(ToString::to_string).collect()
}

#[tokio::test]
async fn files_of_each_kind_reach_the_model_and_the_journal() {
    let model = ScriptedModel::new([Step::text("Read")]);
    let site = Site::start(agent(&model), |server| server).await;
    let mut notes = file("C:\\Users\\ada\\notes.txt", "Hello");
    notes["untrusted"] = true.into();
    let wrapped = json!({ "type": "file", "data": format!("{}\r\n{}\n", &PIXEL[..76], &PIXEL[76..]) });
    let parts = [file("plan.pdf", files::pdf(2)), file("call.wav", files::wav(1)), notes, wrapped];
    site.post(TURNS, json!({ "parts": parts })).expect(200).await;

    let expected = [
        r#""plan.pdf", application/pdf, 2 pages"#,
        r#""call.wav", audio/wav, 1 s"#,
        r#""notes.txt", text/plain, about 2 tokens"#,
        "image/png, 1x1",
    ];
    assert_eq!(given(&model), expected);
    let stored = &site.get("/sessions/s/events").expect(200).await["events"][1]["parts"];
    assert_eq!(
        [&stored[0]["type"], &stored[0]["pages"], &stored[2]["untrusted"]],
        [&json!("file"), &json!(2), &json!(true)]
    );
}

#[tokio::test]
async fn picture_of_seven_megabytes_is_taken_by_default() {
    let picture = [BASE64_STANDARD.decode(PIXEL).unwrap(), vec![0; 7_000_000]].concat();
    let model = ScriptedModel::new([Step::text("Seen")]);
    let site = Site::start(agent(&model), |server| server).await;
    let part = json!({ "type": "image", "data": BASE64_STANDARD.encode(picture) });
    site.post(TURNS, json!({ "parts": [part] })).expect(200).await;
    assert_eq!(given(&model), ["image/jpeg, 1x1"]);
}

#[tokio::test]
async fn file_that_cannot_be_used_is_refused_and_nothing_is_stored() {
    let model = ScriptedModel::new([]).with_profile(|it| it.media = MediaSupport::of(|it| it == MediaType::Pdf));
    let site = Site::start(agent(&model), |server| server).await;
    for (part, code) in [
        (file("a.pdf", &files::pdf(2)[..200]), "file.damaged"),
        (file("a.txt", ""), "file.empty"),
        (file("a.wav", files::wav(1)), "file.not_accepted"),
        (json!({ "type": "file", "data": "%" }), "request.invalid"),
    ] {
        site.post(TURNS, json!({ "parts": [part] })).refused(400, code).await;
    }
    assert_eq!(site.get("/sessions/s/events").expect(200).await["events"], json!([]));
}

#[tokio::test]
async fn client_gets_only_the_hosted_tools_that_the_server_grants() {
    let model =
        ScriptedModel::new([Step::text("At noon")]).with_profile(|it| it.hosted.web_search = Some(Usd::from_cents(1)));
    let site = Site::start(agent(&model).grant("hosted.search"), |server| server).await;
    let ask = |tool: &str| site.post(TURNS, json!({ "text": "When?", "hosted_tools": [tool] }));
    ask("code_execution").refused(403, "hosted.not_granted").await;
    ask("web_search").expect(200).await;
    assert_eq!(model.requests()[0].hosted_tools.iter().collect::<Vec<_>>(), [HostedTool::WebSearch]);
}
