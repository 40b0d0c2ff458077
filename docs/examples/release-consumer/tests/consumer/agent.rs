//! Turns, forks, tasks, files and skills.

use std::{error::Error, fs};

use keelwork::tasks::{NewTask, TaskStatus, Tasks, TasksPlugin, Work};
use keelwork::workspace::skills::{Folder, Skills};
use keelwork::{Session, Sqlite, Tool, TurnStatus, Workspace, model::ModelRequest};
use keelwork_conformance::{ScriptedModel, Step};
use serde_json::{Value, json};

type Outcome<T = ()> = Result<T, Box<dyn Error>>;

fn last_text(request: &ModelRequest) -> String {
    request.messages.last().expect("a request has a message").parts().text().into_owned()
}

async fn transcript(session: &Session) -> Outcome<Vec<String>> {
    Ok(session.history().await?.iter().map(|message| message.parts().text().into_owned()).collect())
}

#[tokio::test]
async fn turn_runs_a_tool_and_gives_the_model_its_result() -> Outcome {
    let model = ScriptedModel::new([Step::call("greet", json!({"name": "Ada"})), Step::text("Greeted")]);
    let greet = Tool::new("greet", "Greet someone", |args: Value, _| async move {
        Ok(format!("Hello, {}", args["name"].as_str().unwrap_or("stranger")))
    });
    let agent = keelwork::standard().plugin(model.clone()).tool(greet).build().await?;

    let outcome = agent.session("ada", "talk").await?.turn("Greet me").await?;
    assert_eq!((outcome.status, &*outcome.reply), (TurnStatus::Completed, "Greeted"));
    assert_eq!(last_text(&model.requests()[1]), "Hello, Ada");
    Ok(())
}

#[tokio::test]
async fn fork_shares_the_past_and_not_the_future() -> Outcome {
    let model = ScriptedModel::from_fn(|request| Step::text(last_text(request).to_uppercase()));
    let original = keelwork::standard().plugin(model).build().await?.session("ada", "talk").await?;
    original.turn("one").await?;

    let fork = original.fork("aside").await?;
    fork.turn("two").await?;
    assert_eq!(transcript(&fork).await?, ["one", "ONE", "two", "TWO"]);
    assert_eq!(transcript(&original).await?, ["one", "ONE"]);
    Ok(())
}

#[tokio::test]
async fn task_that_one_agent_stores_in_sqlite_is_run_by_the_next() -> Outcome {
    let folder = tempfile::tempdir()?;
    let model = ScriptedModel::new([Step::text("Three are overdue")]);
    let agent = |tasks: TasksPlugin| {
        keelwork::standard().plugin(Sqlite::at(folder.path().join("sessions.db"))).plugin(model.clone()).plugin(tasks)
    };

    let first = agent(TasksPlugin::new().without_worker()).build().await?;
    let parent = first.session("ada", "billing").await?.key().clone();
    let audit = NewTask::new(&parent, "audit", Work::new("Check the invoices").quiet());
    assert_eq!(first.port::<dyn Tasks>().ok_or("no tasks")?.start(audit).await?.status, TaskStatus::Queued);
    first.shutdown(std::time::Duration::from_secs(60)).await?;
    assert!(model.requests().is_empty());

    let second = agent(TasksPlugin::new()).build().await?;
    let task = second.port::<dyn Tasks>().ok_or("no tasks")?.wait(&parent, "audit").await?;
    assert_eq!((task.status, &*task.reply), (TaskStatus::Completed, "Three are overdue"));
    Ok(())
}

#[tokio::test]
async fn workspace_tools_write_edit_and_search_a_folder() -> Outcome {
    let folder = tempfile::tempdir()?;
    let model = ScriptedModel::new([
        Step::call("write", json!({"path": "todo.md", "content": "Buy milk\n"})),
        Step::call("edit", json!({"path": "todo.md", "edits": [{"old": "milk", "new": "tea"}]})),
        Step::call("grep", json!({"pattern": "t.a"})),
        Step::text("Noted"),
    ]);
    let builder = keelwork::standard().plugin(model.clone()).plugin(Workspace::at(folder.path())).grant("fs.write");

    builder.build().await?.session("ada", "notes").await?.turn("Note what to buy").await?;
    assert_eq!(fs::read_to_string(folder.path().join("todo.md"))?, "Buy tea\n");
    let found = last_text(&model.requests()[3]);
    assert!(found.contains("todo.md") && found.contains("Buy tea"), "{found}");
    Ok(())
}

#[tokio::test]
async fn skill_from_a_folder_is_listed_and_then_loaded() -> Outcome {
    let folder = tempfile::tempdir()?;
    let skill = folder.path().join(".agents/skills/tax");
    fs::create_dir_all(&skill)?;
    fs::write(skill.join("SKILL.md"), "---\nname: tax\ndescription: File a return\n---\nUse form 7.\n")?;
    let model = ScriptedModel::new([Step::call("load_skill", json!({"name": "tax"})), Step::text("Filed")]);
    let skills = Skills::new().workspace(Folder::workspace(folder.path()));

    let agent = keelwork::standard().plugin(model.clone()).plugin(skills).build().await?;
    agent.session("ada", "taxes").await?.turn("Do my taxes").await?;
    let requests = model.requests();
    assert!(requests[0].system.contains("File a return") && !requests[0].system.contains("form 7"));
    assert!(last_text(&requests[1]).contains("Use form 7."));
    Ok(())
}
