//! A model hands work to a background task, and answers its result when that arrives.
//!
//! Run it with `cargo run -p keelwork-tasks --example background`. It needs no key: the model is scripted.

use std::time::Duration;

use keelwork::serde_json::json;
use keelwork::tasks::{ListTasks, Tasks, TasksPlugin};
use keelwork::{EventBody, Result, Sqlite};
use keelwork_conformance::{ScriptedModel, Step};

#[tokio::main]
async fn main() -> Result<()> {
    let model = ScriptedModel::from_fn(|request| {
        let last = request.messages.last().map(|message| message.parts().text()).unwrap_or_default();
        match &*last {
            "Are any invoices overdue?" => Step::call("start_task", json!({"prompt": "Check every invoice"})),
            "Check every invoice" => Step::text("Invoices 7, 19 and 23 are overdue."),
            result if result.starts_with("The background task") => Step::text("Yes, three: 7, 19 and 23."),
            _ => Step::text("I am looking into it."),
        }
    });
    let folder = tempfile::tempdir().expect("a temporary folder can be made");
    let builder = keelwork::standard().plugin(model).plugin(Sqlite::at(folder.path().join("sessions.db")));
    let agent = builder.plugin(TasksPlugin::new().with_tools()).build().await?;
    let tasks = agent.port::<dyn Tasks>().expect("the plugin provides it");

    let session = agent.session("user-1", "billing").await?;
    let mut events = session.subscribe();
    session.turn("Are any invoices overdue?").await?;
    while let Some(event) = futures_util::StreamExt::next(&mut events).await.transpose()? {
        match &event.body {
            EventBody::UserMessage(message) => println!("> {}", message.parts.text()),
            EventBody::AssistantMessage(reply) if reply.parts.calls().next().is_none() => {
                println!("{}\n", reply.parts.text())
            }
            EventBody::TurnEnded(_) if event.turn.is_some_and(|turn| turn.0 == 2) => break,
            _ => {}
        }
    }
    for task in tasks.list(ListTasks::new(session.key())).await?.items {
        println!("Task {} ran in session {} and is {}.", task.id, task.session, task.status);
    }
    agent.shutdown(Duration::from_secs(5)).await
}
