//! Recording and replaying, with models that need no server.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::{fs, path::PathBuf, process::Command, sync::Arc, time::Duration};

use futures_util::future::join_all;
use keelwork_conformance::{Recording, ScriptedModel, Step};
use keelwork_core::message::{AssistantMessage, Image, Message, Opaque, Part, Text, fence};
use keelwork_core::model::{
    DeltaKind, Model, ModelChoice, ModelErrorKind, ModelObserver, ModelProfile, ModelRequest, ModelRetry, Rates,
};
use keelwork_core::{Result, Usage, Usd, async_trait, tool::ToolDefinition};
use serde_json::{Value, json};
use tempfile::TempDir;

const PNG: &[u8] = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR\0\0\0\x03\0\0\0\x02\x08\x06\0\0\0";

fn place() -> (TempDir, PathBuf) {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("recording.json");
    (folder, path)
}

fn ask(text: impl Into<String>) -> ModelRequest {
    ModelRequest::new([Message::user(text.into())])
}

fn echo() -> Arc<dyn Model> {
    Arc::new(ScriptedModel::from_fn(|request| Step::text(request.messages.last().unwrap().parts().text())))
}

async fn reply(model: &Recording, request: ModelRequest) -> Result<String> {
    Ok(model.generate(request, &mut ()).await?.parts.text().into_owned())
}

#[derive(Debug, Default, PartialEq)]
struct Heard(Vec<Value>);

impl ModelObserver for Heard {
    fn delta(&mut self, kind: DeltaKind, text: &str) {
        self.0.push(json!([kind, text]));
    }

    fn arguments(&mut self, call: &str, tool: &str, text: &str) {
        self.0.push(json!([call, tool, text]));
    }

    fn retry(&mut self, retry: ModelRetry) {
        self.0.push(json!(retry));
    }
}

/// Does everything that a model can, and then fails.
#[derive(Default)]
struct Versatile(AtomicUsize);

#[async_trait]
impl Model for Versatile {
    async fn generate(&self, _: ModelRequest, observer: &mut dyn ModelObserver) -> Result<AssistantMessage> {
        observer.delta(DeltaKind::Text, "Void");
        let busy = ModelErrorKind::RateLimited.error("Slow down").with_retry_after(Duration::from_secs(7));
        if self.0.fetch_add(1, SeqCst) > 0 {
            return Err(busy);
        }
        observer.retry(ModelRetry::new(1, busy, Duration::from_secs(7)));
        observer.delta(DeltaKind::Reasoning, "Hm");
        ["A ", "cat"].into_iter().for_each(|piece| observer.delta(DeltaKind::Text, piece));
        let mut thought = Text::new("Hm");
        thought.opaque = Some(Opaque::new("lab", json!({"signature": "c2ln", "weight": 0.1})));
        let parts = [Part::Reasoning(thought), Part::text("A cat"), Part::from(Image::new(PNG)?)];
        let mut reply = AssistantMessage::new("lab:large", parts);
        (reply.usage, reply.cost_usd) = (Some(Usage::new(12, 3)), Some(Usd::from_nanos(81_001)));
        Ok(reply)
    }

    fn profile(&self, choice: &ModelChoice) -> ModelProfile {
        let mut profile = ModelProfile::default();
        (profile.name, profile.context_window) = (Some(format!("lab:{choice}").into()), Some(8192));
        (profile.max_output_tokens, profile.default_output_tokens) = (Some(2048), Some(512));
        profile.rates = Some(Rates::new(Usd::from_nanos(3_000_000_000), Usd::from_nanos(15_000_000_000)));
        profile
    }
}

/// What a caller can observe of two identical requests.
async fn observe(model: &dyn Model) -> impl PartialEq + std::fmt::Debug + use<> {
    let (mut request, mut heard) = (ask("Draw"), Heard::default());
    (request.system, request.tools) = ("Be brief.".into(), [ToolDefinition::new("ls", "List", json!({}))].into());
    let reply = model.generate(request.clone(), &mut heard).await.unwrap();
    let bytes = reply.parts.media().next().unwrap().content().cloned();
    let error = model.generate(request, &mut heard).await.unwrap_err();
    let profiles = [ModelChoice::General, ModelChoice::Fast].map(|choice| model.profile(&choice));
    (reply, bytes, heard, error.retry_after(), error, profiles)
}

#[tokio::test]
async fn a_caller_sees_the_same_of_a_model_of_its_recorder_and_of_its_replay() {
    let ((_folder, path), live) = (place(), observe(&Versatile::default()).await);
    assert_eq!(observe(&Recording::record(&path).wrap(Arc::new(Versatile::default()))).await, live);
    assert_eq!(observe(&Recording::replay(&path).unwrap()).await, live);
}

#[tokio::test]
async fn arguments_that_were_streamed_are_replayed_in_one_piece() {
    let (_folder, path) = place();
    let model = ScriptedModel::new([Step::call("ls", json!({"path": "a"})).streaming_arguments()]);
    let [mut live, mut replayed] = [Heard::default(), Heard::default()];
    Recording::record(&path).wrap(Arc::new(model)).generate(ask("List"), &mut live).await.unwrap();
    Recording::replay(&path).unwrap().generate(ask("List"), &mut replayed).await.unwrap();
    assert_eq!(live.0.len(), 2);
    assert_eq!(replayed.0, [json!(["call_1_1", "ls", r#"{"path":"a"}"#])]);
}

#[tokio::test]
async fn the_format_is_pinned_and_survives_an_editor() {
    let ((_folder, path), pinned) = (place(), include_str!("recording.json"));
    let live = observe(&Recording::record(&path).wrap(Arc::new(Versatile::default()))).await;
    let written = fs::read_to_string(&path).unwrap();
    assert_eq!(written.parse::<Value>().unwrap(), pinned.parse::<Value>().unwrap(), "{written}");

    fs::write(&path, format!("\u{feff}{}", pinned.replace('\n', "\r\n"))).unwrap();
    assert_eq!(observe(&Recording::replay(&path).unwrap()).await, live);

    // An image that 0.1 recorded has no size.
    fs::write(&path, pinned.replace(r#""bytes": 29,"#, "")).unwrap();
    assert!(format!("{:?}", observe(&Recording::replay(&path).unwrap()).await).contains("A cat"));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn concurrent_conversations_leave_one_file_in_any_order_which_holds_each_message_once() {
    let talk = |recording: &Recording, speaker: usize| {
        let (recording, mut request) = (recording.clone(), ModelRequest::default());
        request.system = "The one system prompt".into();
        tokio::spawn(async move {
            for step in 0..4 {
                request.messages.push(Message::user(format!("{speaker}-{step}")));
                let reply = recording.generate(request.clone(), &mut ()).await.unwrap();
                assert_eq!(reply.parts.text(), format!("{speaker}-{step}"));
                request.messages.push(reply);
            }
        })
    };
    let all_talk = async |recording: Recording, speakers: [usize; 4]| {
        join_all(speakers.map(|speaker| talk(&recording, speaker))).await.into_iter().for_each(|it| it.unwrap());
        assert_eq!(recording.unplayed(), 0);
    };
    let ((_one, one), (_other, other)) = (place(), place());
    all_talk(Recording::record(&one).wrap(echo()), [0, 1, 2, 3]).await;
    all_talk(Recording::record(&other).wrap(echo()), [3, 1, 0, 2]).await;
    all_talk(Recording::replay(&one).unwrap(), [2, 3, 1, 0]).await;
    let file = fs::read_to_string(one).unwrap();
    assert_eq!(file, fs::read_to_string(other).unwrap());
    assert_eq!([file.matches("\"user\"").count(), file.matches("system prompt").count()], [16, 1]);
}

#[tokio::test]
async fn a_repeated_request_gets_its_answers_in_order_and_no_more_and_the_live_model_is_not_asked() {
    let ((_folder, path), live) = (place(), ScriptedModel::new(["4", "6", "1"].map(Step::text)));
    for replays in [false, true] {
        let recording = if replays { Recording::replay(&path).unwrap() } else { Recording::record(&path) };
        let recording = recording.wrap(Arc::new(live.clone()));
        for expected in ["4", "6"] {
            assert_eq!(reply(&recording, ask("Roll")).await.unwrap(), expected);
        }
        if replays {
            assert_eq!(reply(&recording, ask("Roll")).await.unwrap_err().code(), "recording.exhausted");
        }
    }
    assert_eq!((live.requests().len(), Recording::replay(&path).unwrap().unplayed()), (2, 2));
}

#[tokio::test]
async fn a_changed_request_is_shown_against_the_nearest_recorded_one() {
    let (_folder, path) = place();
    let request = |rule: &str, question: &str| {
        let mut request = ask(question);
        request.system = format!("One\nTwo\nThree\n{rule}\nFive\nSix\nSeven").into();
        request
    };
    let recording = Recording::record(&path).wrap(echo());
    for question in ["A question about something else entirely", "Is it cold?"] {
        reply(&recording, request("Be brief", question)).await.unwrap();
    }
    let error = reply(&Recording::replay(&path).unwrap(), request("Be kind", "Is it warm?")).await.unwrap_err();
    let diff = r#"--- the nearest recorded request
+++ this request
@@ system @@
 Two\n
 Three\n
-Be brief\n
+Be kind\n
 Five\n
 Six\n
@@ message 1 @@
   "user": [
     {
-      "text": "Is it cold?",
+      "text": "Is it warm?",
       "type": "text"
     }
"#;
    assert_eq!((error.code(), error.message().split_once('\n').unwrap().1), ("recording.mismatch", diff));

    let long = reply(&Recording::replay(&path).unwrap(), ask("é".repeat(100_000))).await.unwrap_err();
    assert!(long.message().len() < 10_000 && long.message().ends_with("is cut]"));
}

#[tokio::test]
async fn everything_that_a_model_is_shown_must_match() {
    let (_folder, path) = place();
    let picture =
        |last: u8| ModelRequest::new([Message::user(Part::from(Image::new([PNG, &[last]].concat()).unwrap()))]);
    reply(&Recording::record(&path).wrap(echo()), picture(1)).await.unwrap();
    let mut changed = [2, 1, 1, 1].map(picture);
    changed[1].tools = [ToolDefinition::new("ls", "List", json!({}))].into();
    changed[2].settings.temperature = Some(0.5);
    changed[3].output_schema = Some(json!({"type": "object"}).into());
    let replay = Recording::replay(&path).unwrap().mask("hex", "[0-9a-f]{8,}").unwrap();
    for (request, part) in changed.into_iter().zip(["message 1", "tools", "settings", "output_schema"]) {
        assert!(reply(&replay, request).await.unwrap_err().message().contains(&format!("@@ {part} @@")), "{part}");
    }
    reply(&replay, picture(1)).await.unwrap();
}

#[tokio::test]
async fn a_mask_hides_what_changes_also_inside_a_fence_and_also_when_it_is_added_later() {
    let (_folder, path) = place();
    let at = |time: &str| ask(fence(&format!("Fetched at {time}")));
    let masked = |recording: Recording| recording.mask("time24", r"\d+(:\d+)?").unwrap();
    for recording in [Recording::record(&path), masked(Recording::record(&path))] {
        let recorded = reply(&recording.wrap(echo()), at("09:15")).await.unwrap();
        assert!(reply(&Recording::replay(&path).unwrap(), at("17:40")).await.is_err());
        assert_eq!(reply(&masked(Recording::replay(&path).unwrap()), at("17:40")).await.unwrap(), recorded);
    }
    for (name, pattern) in [("time", "("), ("time", "a*"), ("no spaces", "a")] {
        assert_eq!(Recording::record(&path).mask(name, pattern).unwrap_err().code(), "recording.invalid_mask");
    }
}

#[tokio::test]
async fn a_variable_comes_back_with_this_runs_value() {
    let ((_folder, path), mut heard) = (place(), Heard::default());
    // The scripted model streams a word at a time, so this value is cut.
    let recording = Recording::record(&path).wrap(echo()).variable("folder", r"C:\My Files (1)").unwrap();
    reply(&recording, ask(r"Read C:\My Files (1)\a")).await.unwrap();
    assert!(!fs::read_to_string(&path).unwrap().contains("Files"));

    let replay = Recording::replay(&path).unwrap().variable("folder", "/srv/$1").unwrap();
    let replayed = replay.generate(ask(r"Read /srv/$1\a"), &mut heard).await.unwrap();
    assert_eq!(json!([replayed.parts.text(), heard.0]), json!([r"Read /srv/$1\a", [["text", r"Read /srv/$1\a"]]]));
}

#[tokio::test]
async fn a_file_that_cannot_be_used_is_an_error_that_says_why() {
    let (folder, path) = place();
    let orphan = json!({"request": {"earlier_messages": 1, "messages": []}, "outcome": "abandoned"});
    let cases = [
        ("<<<<<<< HEAD".to_owned(), "recording.unreadable", "line 1"),
        ("{}".to_owned(), "recording.unreadable", "keelwork_recording"),
        (json!({"keelwork_recording": 2}).to_string(), "recording.newer_format", "format 2"),
        (
            json!({"keelwork_recording": 1, "profiles": {}, "exchanges": [orphan]}).to_string(),
            "recording.unreadable",
            "exchange 1",
        ),
    ];
    for (content, code, cause) in cases {
        fs::write(&path, content).unwrap();
        let error = Recording::replay(&path).unwrap_err();
        assert!(error.code() == code && error.message().contains(cause), "{error}");
    }
    let blocked = Recording::record(path.join("under-a-file.json")).wrap(echo());
    assert_eq!(reply(&blocked, ask("Hi")).await.unwrap_err().code(), "recording.unwritable");
    let alone = Recording::record(folder.path().join("alone.json"));
    assert_eq!(reply(&alone, ask("Hi")).await.unwrap_err().code(), "recording.no_model");
}

/// Variables belong to a process, so this runs itself in others.
#[test]
fn open_records_a_missing_file_but_never_under_ci() {
    if let Some(path) = std::env::var_os("RECORDING_TO_OPEN") {
        let opened = Recording::open(path).map(|recording| if recording.is_live() { "live" } else { "replay" });
        return println!("opened: {};", opened.as_deref().unwrap_or_else(|error| error.code()));
    }
    let (folder, recorded) = place();
    fs::write(&recorded, r#"{"keelwork_recording": 1, "profiles": {}, "exchanges": []}"#).unwrap();
    let (missing, damaged) = (folder.path().join("missing.json"), folder.path().join("damaged.json"));
    fs::write(&damaged, "{").unwrap();
    let cases = [
        (&missing, "", "", "live"),
        (&missing, "false", "0", "live"),
        (&missing, "true", "", "recording.missing"),
        (&damaged, "", "", "recording.unreadable"),
        (&recorded, "", "", "replay"),
        (&recorded, "true", "", "replay"),
        (&recorded, "", "1", "live"),
    ];
    for (path, ci, record, expected) in cases {
        let mut child = Command::new(std::env::current_exe().unwrap());
        child.args(["open_records_a_missing_file_but_never_under_ci", "--nocapture"]).env("RECORDING_TO_OPEN", path);
        let output = String::from_utf8(child.envs([("CI", ci), ("KEELWORK_RECORD", record)]).output().unwrap().stdout);
        assert!(output.unwrap().contains(&format!("opened: {expected};")), "{path:?}, CI={ci}, record={record}");
    }
}

#[tokio::test]
async fn open_writes_nothing_until_the_model_has_replied() {
    if std::env::var_os("RECORDING_IS_FORCED").is_none() {
        let mut child = Command::new(std::env::current_exe().unwrap());
        child.arg("open_writes_nothing_until_the_model_has_replied");
        let output = child.envs([("RECORDING_IS_FORCED", "1"), ("KEELWORK_RECORD", "1")]).output().unwrap();
        return assert!(String::from_utf8_lossy(&output.stdout).contains("ok. 1 passed"), "{output:?}");
    }
    let (_folder, path) = place();
    let open = || {
        let model = ScriptedModel::new([Step::fail(ModelErrorKind::Auth.error("Wrong key")), Step::text("Hello")]);
        Recording::open(&path).unwrap().wrap(Arc::new(model))
    };
    reply(&open(), ask("Hi")).await.unwrap_err();
    assert!(!path.exists());

    let recording = open();
    reply(&recording, ask("Hi")).await.unwrap_err();
    reply(&recording, ask("Hi")).await.unwrap();
    reply(&open(), ask("Hi")).await.unwrap_err();
    let replay = Recording::replay(&path).unwrap();
    assert_eq!(reply(&replay, ask("Hi")).await.unwrap_err().code(), "model.auth");
    assert_eq!(reply(&replay, ask("Hi")).await.unwrap(), "Hello");
}
