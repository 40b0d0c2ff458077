//! Guardrails on the prompts of tasks and schedules.

use std::time::Duration;

use keelwork::guardrail::{block, mask};
use keelwork::{Timestamp, sessions::MemoryLog};
use keelwork_conformance::{Step, rig::code};
use keelwork_tasks::{NewSchedule, NewTask, TasksPlugin, When};

use crate::rig::{after_turn, agent, open, replying};

#[tokio::test(start_paused = true)]
async fn prompt_is_checked_before_its_record_is_stored() {
    let model = replying(|_| Step::text("Done"));
    let builder = agent(&MemoryLog::new(), &model, TasksPlugin::new());
    let builder = builder.guardrail(mask("secret", "[hidden]").unwrap()).guardrail(block("spam", "no").unwrap());
    let (_agent, tasks, session) = open(builder).await;

    assert_eq!(code(tasks.start(NewTask::new(session.key(), "a", "spam")).await), "turn.refused");
    assert_eq!(code(tasks.status(session.key(), "a").await), "task.not_found");
    let later = When::once(Timestamp::now() + Duration::from_secs(86_400));
    let schedule = tasks.schedule(NewSchedule::new(session.key(), "b", later, "A secret")).await.unwrap();
    assert_eq!(schedule.prompt, "A [hidden]");
    assert_eq!(tasks.start(NewTask::new(session.key(), "c", "A secret")).await.unwrap().prompt, "A [hidden]");
    after_turn(&session, 1).await.unwrap();
    assert_eq!(model.requests()[0].messages[0].parts().text(), "A [hidden]");
}
