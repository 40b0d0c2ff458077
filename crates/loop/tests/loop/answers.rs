//! Replies that are no answer, and what the model is told of the date.

use std::sync::Arc;

use keelwork_conformance::rig::{Runs, call, code, scripted, session, standard};
use keelwork_conformance::{ScriptedModel, Step};
use keelwork_core::event::{Limit, TurnStatus};
use keelwork_core::hook::Done;
use keelwork_core::message::{AssistantMessage, Finish, Part, Text};
use keelwork_core::model::{Model, ModelObserver, ModelRequest};
use keelwork_core::{Result, async_trait};
use parking_lot::Mutex;
use serde_json::json;

#[tokio::test]
async fn empty_reply_is_asked_for_again_and_then_fails_the_turn() {
    let thought = Step::parts([Part::Reasoning(Text::new("Let me see."))]);
    let texts = [" \n", "<think>It is four.</think>", "<think>It may be", "It is four.\n</think>\n"];
    for blank in texts.map(Step::text).into_iter().chain([Step::parts([]), thought]) {
        let (builder, model) = scripted([vec![blank.clone(), Step::text("Four")], vec![blank; 9]].concat());
        let session = session(builder).await;
        assert_eq!(session.turn("2 + 2?").await.unwrap().reply, "Four");
        assert_eq!(code(session.turn("3 + 3?").await), "output.empty");
        assert_eq!(model.requests().len(), 5);
    }
}

#[tokio::test]
async fn resuming_a_failed_turn_gives_the_model_its_tries_again() {
    let (builder, model) = scripted([vec![Step::text(""); 8], vec![Step::text("Four")]].concat());
    let session = session(builder).await;
    assert_eq!(code(session.turn("2 + 2?").await), "output.empty");
    assert_eq!((code(session.resume().await), model.requests().len()), ("output.empty".into(), 6));
    assert_eq!(session.resume().await.unwrap().reply, "Four");
}

#[tokio::test]
async fn lapses_between_real_calls_do_not_add_up() {
    let rounds = (0..4).flat_map(|n| [Step::text(""), Step::call("write", json!({"n": n}))]);
    let builder = scripted(rounds.chain([Step::text("Done")])).0.tool(Runs::default().tool("write"));
    assert_eq!(session(builder).await.turn("go").await.unwrap().reply, "Done");
}

#[tokio::test]
async fn call_written_as_text_never_runs_and_is_no_answer() {
    for markup in [
        "<tool_call>\n{\"name\": \"write\", \"arguments\": {}}\n</tool_call>",
        "I will save it. <tool_call>write\n<arg_key>n</arg_key><arg_value>1</arg_value></tool_call>",
        "<tool_call>{\"name\": \"no_such_tool\"",
        "<function=write>\n<parameter=n>1</parameter>\n</function>",
        "<function_calls>\n<invoke name=\"write\">\n</invoke>",
        "<｜DSML｜invoke name=\"write\">",
        "<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>write<｜tool▁sep｜>{}",
        "<|tool_call_begin|>functions.write:0<|tool_call_argument_begin|>{}",
        "<|tool_call>call:write{n:1}<tool_call|>",
        "<|channel|>commentary to=functions.write <|constrain|>json<|message|>{}",
        "[TOOL_CALLS]write[ARGS]{}",
        "<|python_tag|>{\"name\": \"write\", \"parameters\": {}}",
        "{\"name\": \"write\", \"arguments\": {\"text\": \"a ` b\"}}",
        "Saving.\n[{\"type\": \"function\", \"function\": {\"name\": \"write\", \"arguments\": \"{}\"}}]",
        "```json\n{\n  \"name\": \"write\",\n  \"arguments\": {}\n}\n```",
        "[write(n=1)]",
        "<|channel|>commentary to=write <|constrain|>json<|message|>{}",
        "I will save it. {\"name\": \"write\", \"parameters\": {\"name\": \"a\"}}",
        "functools[{\"name\": \"write\", \"arguments\": {}}]",
        "write{\"n\": 1}",
        "I will save it.\n```tool_code\nprint(default_api.write(n=1))\n```",
    ] {
        let runs = Runs::default();
        let script = [vec![Step::text(markup), call("write"), Step::text("Saved")], vec![Step::text(markup); 3]];
        let session = session(scripted(script.concat()).0.tool(runs.tool("write"))).await;
        assert_eq!(session.turn("Save it").await.unwrap().reply, "Saved", "{markup}");
        assert_eq!(code(session.turn("And again").await), "output.call_as_text", "{markup}");
        assert_eq!(runs.all(), ["write"]);
    }
}

#[tokio::test]
async fn text_about_calls_and_reasoning_is_an_answer() {
    for text in [
        "Qwen puts a call between <tool_call> and </tool_call> to write a file.",
        "It sends `<tool_call>{\"name\": \"write\"}`.",
        "For example:\n```\n<tool_call>\n{\"name\": \"write\", \"arguments\": {}}\n</tool_call>\n```",
        "{\"name\": \"Ada\", \"arguments\": [\"for\", \"against\"]}",
        "Use <Link to={home}> here.",
        "write(2)",
        "Add <edge from=\"read\" to=\"write\"> to the graph.",
        "Send `{\"name\": \"write\", \"arguments\": {}}`",
        "The tag <think> opens reasoning, and </think> closes it.",
        "Four.\n<reasoning>Two and two.</reasoning>",
    ] {
        let session = session(scripted([Step::text(text)]).0.tool(Runs::default().tool("write"))).await;
        assert_eq!(session.turn("Explain").await.unwrap().reply, text);
    }
}

/// Pauses each reply that ends in an ellipsis.
struct Pausing(ScriptedModel);

#[async_trait]
impl Model for Pausing {
    async fn generate(&self, request: ModelRequest, observer: &mut dyn ModelObserver) -> Result<AssistantMessage> {
        let mut reply = self.0.generate(request, observer).await?;
        if reply.parts.text().ends_with('…') {
            reply.finish = Finish::Length;
            reply.paused = true;
        }
        Ok(reply)
    }
}

#[tokio::test]
async fn paused_reply_goes_on_within_the_limit_of_steps() {
    let model = ScriptedModel::new(["Searching…", "At noon", "One…", "Two…"].map(Step::text));
    let session = session(standard().provide::<dyn Model>("model", Arc::new(Pausing(model.clone())))).await;
    assert_eq!(session.turn("When is high tide?").await.unwrap().reply, "Searching…At noon");
    assert_eq!(model.requests()[1].messages.last().unwrap().parts().text(), "Searching…");
    assert_eq!(session.turn("Count").max_steps(2).await.unwrap().limit, Some(Limit::Steps));
}

#[tokio::test]
async fn completion_hook_that_keeps_refusing_has_a_limit_of_its_own() {
    for (options, requests) in [(json!({}), 6), (json!({"completion_retries": 0}), 1)] {
        let (builder, model) = scripted(vec![Step::text("Done"); 50]);
        let builder = builder.completion(|_| async { Ok(Done::Continue("The tests fail.".into())) });
        let error = session(builder.configure("loop", options)).await.turn("go").await.unwrap_err();
        assert_eq!((error.code(), model.requests().len()), ("output.not_accepted", requests));
        assert!(error.message().contains("The tests fail."), "{error}");
    }
}

#[tokio::test]
async fn date_changes_and_the_start_of_the_request_does_not() {
    let date = Arc::new(Mutex::new("Friday"));
    let today = date.clone();
    let (builder, model) = scripted([Step::text("1"), Step::text("2"), call("pay"), Step::text("3")]);
    let builder = builder.today(move |_| std::future::ready(Ok(today.lock().to_string())));
    let session = session(builder.system("Be brief.").tool(Runs::default().tool("pay").needs_approval())).await;
    session.turn("One").await.unwrap();
    session.turn("Two").await.unwrap();
    *date.lock() = "Saturday";
    let suspended = session.turn("Three").await.unwrap();
    *date.lock() = "Monday";
    assert_eq!(session.approve(&suspended.approvals[0].approval).await.unwrap().status, TurnStatus::Completed);

    let requests = model.requests();
    assert!(requests.iter().all(|request| &*request.system == "Be brief.\n\nToday's date: Friday"));
    assert!(requests.windows(2).all(|pair| pair[1].messages.starts_with(&pair[0].messages)));
    let last: Vec<_> = requests.iter().map(|it| it.messages.last().unwrap().parts().text().into_owned()).collect();
    let changed = |day| format!("The date has changed. Today's date: {day}");
    assert_eq!(last, ["One".into(), "Two".into(), changed("Saturday"), changed("Monday")]);
}
