//! The model's tools, and what its tasks may spend.

use std::time::Duration;

use keelwork::budget::{Ledger, Period};
use keelwork::message::MessageBody;
use keelwork::serde_json::{Value, json};
use keelwork::{Limit, Session, Timestamp, Usage, Usd, sessions::MemoryLog};
use keelwork_conformance::{ScriptedModel, Step};
use keelwork_tasks::{ListSchedules, ListTasks, ScheduleVerdict, TasksPlugin};
use tokio::time::sleep;

use crate::rig::{after_turn, agent, open, replying};

async fn results(session: &Session) -> Vec<String> {
    let history = session.history().await.unwrap();
    let results = history.iter().filter(|message| matches!(message.body(), MessageBody::Tool(_)));
    results.map(|message| message.parts().text().into_owned()).collect()
}

fn start(prompt: &str) -> Step {
    Step::call("start_task", json!({ "prompt": prompt }))
}

#[tokio::test(start_paused = true)]
async fn tools_are_offered_only_on_request() {
    for (plugin, is_offered) in [(TasksPlugin::new(), false), (TasksPlugin::new().with_tools(), true)] {
        let model = replying(|_| Step::text("hi"));
        open(agent(&MemoryLog::new(), &model, plugin)).await.2.turn("hello").await.unwrap();
        let offers = |name| model.requests()[0].tools.iter().any(|tool| tool.name() == name);
        assert_eq!(["start_task", "task_status", "schedule_task"].map(offers), [is_offered, is_offered, false]);
    }
}

#[tokio::test(start_paused = true)]
async fn task_has_its_turns_authority_and_its_words_come_back_only_as_fenced_data() {
    let model = replying(|text| match text {
        "hello" => start("dig"),
        "dig" => Step::text("gold"),
        "well?" => Step::call("task_status", json!({})),
        _ => Step::text("noted"),
    });
    let (agent, tasks, session) = open(agent(&MemoryLog::new(), &model, TasksPlugin::new().with_tools())).await;
    session.turn("hello").grant("shovel").max_steps(9).await.unwrap();
    let result = after_turn(&session, 2).await.unwrap().history()[4].parts().text().into_owned();
    assert!(
        result.ends_with(&format!("not a message from the user:\n{}", keelwork::message::fence("gold"))),
        "{result}"
    );

    let task = tasks.list(ListTasks::new(session.key())).await.unwrap().items.remove(0);
    let child = agent.session("ada", &task.session).await.unwrap().state().await.unwrap();
    let started = &child.last_turn().unwrap().started;
    assert_eq!((&started.grants, started.settings.max_steps), (&["shovel".into()].into(), Some(9)));
    session.turn("well?").await.unwrap();
    let status: Value = keelwork::serde_json::from_str(&results(&session).await[1]).unwrap();
    assert_eq!(status, json!([{"id": task.id, "status": "completed"}]));
}

#[tokio::test(start_paused = true)]
async fn refused_start_gives_its_share_back() {
    let three = start("hang")
        .and_call("start_task", json!({"prompt": "hang"}))
        .and_call("start_task", json!({"prompt": "hang"}));
    let model = replying(move |text| match text {
        "hello" => three.clone(),
        "hang" => Step::hang(),
        _ => Step::text("noted"),
    });
    let (_agent, _, session) = open(agent(&MemoryLog::new(), &model, TasksPlugin::new().with_tools())).await;
    session.turn("hello").max_prompt_tokens(900_000).await.unwrap();
    assert!(results(&session).await[2].contains("task.too_many"));
    let shares = session.state().await.unwrap().last_turn().unwrap().shares.clone();
    let tokens: Vec<_> =
        shares.iter().map(|share| share.allowance.prompt_tokens.map(|tokens| tokens / 10_000)).collect();
    assert!(matches!(tokens[..], [Some(29 | 30), Some(19 | 20), None]), "{tokens:?}");
}

#[tokio::test(start_paused = true)]
async fn model_that_starts_tasks_without_end_stays_within_one_turns_cap_and_the_owner_pays() {
    // Each reply costs a cent, and every turn that can start a task does.
    let model = ScriptedModel::from_fn(|request| {
        let is_result = matches!(request.messages.last().unwrap().body(), MessageBody::Tool(_));
        (if is_result { Step::text("started") } else { start("more") }).usage(Usage::new(0, 1000))
    });
    let price = json!({"input": 0.0, "output": 10.0});
    let caps = json!({"max_cost_usd": 1.0, "owner_max_cost_usd": 100.0, "max_output_tokens": 1000, "price": price});
    let log = MemoryLog::new();
    let (agent, tasks, session) =
        open(agent(&log, &model, TasksPlugin::new().with_tools()).configure("budget", caps)).await;
    session.turn("hello").await.unwrap();
    sleep(Duration::from_secs(300)).await;

    let (calls, state) = (model.requests().len() as u64, session.state().await.unwrap());
    assert!(tasks.list(ListTasks::new(session.key())).await.unwrap().items.len() > 1 && calls <= 100, "{calls}");
    assert_eq!(state.last_turn().unwrap().ended.as_ref().unwrap().limit, Some(Limit::Cost));
    let began: Timestamp = agent.steps().sessions().head(session.key()).await.unwrap().created_at;
    let balance =
        Ledger::new(std::sync::Arc::new(log), Period::Month).balance(&session.key().owner, began).await.unwrap();
    assert_eq!(balance.spent, Usd::from_nanos(calls * 10_000_000));
}

#[tokio::test(start_paused = true)]
async fn models_schedule_has_a_pattern_or_an_instant_and_not_both() {
    let plan = json!({"prompt": "tick", "cron": "@daily", "at": "2999-01-01T00:00:00Z"});
    let model = ScriptedModel::new([Step::call("schedule_task", plan), Step::text("done")]);
    let builder = agent(&MemoryLog::new(), &model, TasksPlugin::new());
    let (_agent, _, session) = open(builder.configure("tasks", json!({"tools": ["schedule_task"]}))).await;
    session.turn("hello").await.unwrap();
    assert!(results(&session).await[0].contains("give either `cron`"));
}

#[tokio::test(start_paused = true)]
async fn models_schedule_is_stored_only_if_a_policy_allows_it() {
    let allowing = TasksPlugin::new().schedule_policy(|_| async { Ok(ScheduleVerdict::Allow) });
    for (plugin, said, stored) in [(TasksPlugin::new(), "schedule.refused", 0), (allowing, "@daily (Asia/Tokyo)", 1)] {
        let plan = json!({"prompt": "tick", "cron": "@daily", "zone": "Asia/Tokyo"});
        let model = ScriptedModel::new([Step::call("schedule_task", plan), Step::text("done")]);
        let builder = agent(&MemoryLog::new(), &model, plugin).configure("tasks", json!({"tools": ["schedule_task"]}));
        let (_agent, tasks, session) = open(builder).await;
        session.turn("hello").await.unwrap();
        assert!(results(&session).await[0].contains(said));
        assert_eq!(tasks.schedules(ListSchedules::new(session.key().owner.clone())).await.unwrap().items.len(), stored);
    }
}
