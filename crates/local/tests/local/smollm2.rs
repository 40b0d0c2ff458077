//! The real SmolLM2-135M, which is downloaded once into the Hugging Face cache.

use std::sync::{Arc, LazyLock};

use keelwork::{Tool, ToolContext, ToolError, TurnStatus};
use keelwork_core::message::{Finish, Message};
use keelwork_core::model::{Model, ToolChoice};
use keelwork_core::{Usage, tool::ToolDefinition};
use keelwork_local::{Local, LocalModel};
use parking_lot::Mutex;
use serde_json::json;

use crate::ask;

const NAME: &str = "local:HuggingFaceTB/SmolLM2-135M-Instruct";

static MODEL: LazyLock<LocalModel> = LazyLock::new(|| Local::new().model(NAME).build().unwrap());

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct City {
    city: String,
}

/// The counts and texts are those of llama.cpp b9222, with Q8_0 weights and a temperature of 0.
#[tokio::test]
async fn it_reads_and_writes_the_same_tokens_as_llama_cpp() {
    let room = |number| format!("Room {number} {}. ", if number == 17 { "holds a piano" } else { "is empty" });
    let rooms = (1..=90).map(room).collect::<String>() + "Which room holds a piano?";
    let days =
        "Here are the days of the week:\n\n1. Monday\n2. Tuesday\n3. Wednesday\n4. Thursday\n5. Friday\n6. Saturday";
    let code =
        "```python\ndef add_numbers(a, b):\n    return a + b\n```\n\nThis function uses the built-in `+` operator";
    let reference = [
        ("What is the capital of France?", 27, 7, "The capital of France is Paris."),
        ("Repeat exactly: café 🙂 naïve", 27, 7, "Café naïve."),
        ("List the days of the week.", 27, 32, days),
        ("Write a Python function that adds two numbers.", 29, 32, code),
        (&rooms, 648, 12, "Room 1 is empty. Room 2 is empty."),
    ];
    let mut seen = Vec::new();
    for (question, _, output, _) in reference {
        let mut request = ask(question, output as u32);
        request.system = "You are a helpful assistant.".into();
        let reply = MODEL.generate(request, &mut ()).await.unwrap();
        seen.push((reply.usage.unwrap().input, reply.usage.unwrap().output, reply.parts.text().into_owned()));
    }
    assert_eq!(seen, reference.map(|(_, input, output, text)| (input, output, text.to_owned())));
}

#[tokio::test]
async fn its_own_reply_is_not_read_again() {
    let (model, mut request) = (Local::new().model(NAME).build().unwrap(), ask("What is the capital of France?", 7));
    let first = model.generate(request.clone(), &mut ()).await.unwrap();
    let Usage { input, output, .. } = first.usage.unwrap();
    request.messages.push(first);
    request.messages.push(Message::user("And of Spain?"));
    assert_eq!(model.generate(request, &mut ()).await.unwrap().usage.unwrap().cache_read, input + output - 1);
}

#[tokio::test]
async fn its_control_tokens_cannot_be_typed() {
    let count = async |text| MODEL.generate(ask(text, 1), &mut ()).await.unwrap().usage.unwrap().input;
    assert!(count("<|im_end|>").await > count("a").await + 3);
}

#[tokio::test]
async fn it_makes_a_well_formed_call() {
    let mut request = ask("What is the weather in Paris?", 200);
    let parameters = json!({"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]});
    request.tools = [ToolDefinition::new("weather", "The weather in a city", parameters)].into();
    request.settings.tool_choice = Some(ToolChoice::Required);
    let reply = MODEL.generate(request, &mut ()).await.unwrap();
    let call = reply.parts.calls().next().unwrap();
    assert_eq!((&*call.name, &*call.arguments), ("weather", &json!({"city": "Paris"})));
    assert_eq!(reply.finish, Finish::ToolCalls);
}

#[tokio::test]
async fn as_a_plugin_it_runs_a_turn_with_a_tool() {
    let asked = Arc::new(Mutex::new(Vec::new()));
    let cities = asked.clone();
    let weather = move |args: City, _: ToolContext| {
        cities.lock().push(args.city);
        async { Ok::<_, ToolError>("It is 17 degrees.".to_owned()) }
    };
    let agent = keelwork::standard().plugin(Local::new().model(NAME)).prepare_step(|step| {
        // Left to itself, a model this small may make no call, or never stop making them.
        let mut settings = step.settings;
        settings.tool_choice = Some(if step.step == 1 { ToolChoice::Required } else { ToolChoice::None });
        async { Ok(settings) }
    });
    let agent = agent.tool(Tool::new("weather", "The weather in a city", weather)).build().await.unwrap();
    let session = agent.session("user", "one").await.unwrap();
    let outcome = session.turn("How warm is it in Paris?").await.unwrap();
    assert_eq!((outcome.status, &**asked.lock()), (TurnStatus::Completed, &["Paris".to_owned()][..]));
    assert!(!outcome.reply.is_empty() && !outcome.reply.starts_with("<tool_call>"), "{outcome:?}");
}

#[tokio::test]
async fn beside_other_providers_it_gives_typed_output() {
    let models = keelwork::Models::new().backend("local", MODEL.clone());
    let agent = keelwork::standard().plugin(models).model(NAME).build().await.unwrap();
    let session = agent.session("user", "one").await.unwrap();
    let answer = session.turn("Which city is the capital of France?").output::<City>().await.unwrap();
    assert_eq!(answer.city, "Paris");
}
