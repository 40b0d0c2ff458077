//! The guard against repeats, where forks and tasks meet.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use keelwork::serde_json::{Value, json};
use keelwork::{Agent, Session, Tool, TurnNumber, sessions::MemoryLog};
use keelwork_conformance::Step;
use keelwork_tasks::{ListTasks, Tasks, TasksPlugin};
use tokio::time::sleep;

use crate::rig::{agent, open, replying};

struct Desk {
    agent: Agent,
    tasks: Arc<dyn Tasks>,
    session: Session,
    payments: Arc<AtomicUsize>,
}

impl Desk {
    /// Its model pays when it is told to, and has a task do so when it is told to delegate.
    async fn new() -> Self {
        let model = replying(|text| match text {
            "pay" | "pay now" => Step::call("pay", json!({"order": 7})),
            "delegate" => Step::call("start_task", json!({"prompt": "pay"})),
            "delegate in other words" => Step::call("start_task", json!({"prompt": "pay now"})),
            "delegate with a copy" => Step::call("start_task", json!({"prompt": "pay", "fork": true})),
            _ => Step::text("noted"),
        });
        let payments = Arc::<AtomicUsize>::default();
        let count = payments.clone();
        let pay = Tool::new("pay", "Pay", move |_: Value, _| {
            count.fetch_add(1, Ordering::SeqCst);
            async { Ok(()) }
        });
        let builder = agent(&MemoryLog::new(), &model, TasksPlugin::new().with_tools()).tool(pay);
        let (agent, tasks, session) = open(builder).await;
        Self { agent, tasks, session, payments }
    }

    fn payments(&self) -> usize {
        self.payments.load(Ordering::SeqCst)
    }

    /// The session of `parent`'s only task.
    async fn task_of(&self, parent: &Session) -> Session {
        let task = self.tasks.list(ListTasks::new(parent.key())).await.unwrap().items.remove(0);
        self.agent.session("ada", &task.session).await.unwrap()
    }
}

/// Runs a turn, and lets paused time pass until its tasks can do no more.
async fn say(session: &Session, text: &str) {
    sleep(Duration::from_secs(1)).await;
    session.turn(text).await.unwrap();
    sleep(Duration::from_secs(10)).await;
}

#[tokio::test(start_paused = true)]
async fn regenerated_answer_does_not_pay_again_whether_a_task_or_its_parent_pays() {
    for first in ["pay", "delegate", "delegate with a copy"] {
        for second in ["pay", "delegate in other words"] {
            let desk = Desk::new().await;
            say(&desk.session, "hello").await;
            say(&desk.session, first).await;
            assert_eq!(desk.payments(), 1, "{first}");

            let fork = desk.session.fork_at(TurnNumber::FIRST, "again").await.unwrap();
            say(&fork, second).await;
            assert_eq!(desk.payments(), 1, "{first}, then {second}");
            let payer = if second == "pay" { fork } else { desk.task_of(&fork).await };
            let asked = payer.approvals().await.unwrap();
            assert_eq!((&*asked[0].tool, asked[0].repeats.len()), ("pay", 1), "{first}, then {second}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn fork_does_not_remember_the_task_of_a_turn_that_it_keeps() {
    let desk = Desk::new().await;
    for text in ["delegate", "hello", "goodbye"] {
        say(&desk.session, text).await;
    }
    // The second turn answered the task's result.
    let fork = desk.session.fork_at(TurnNumber(3), "again").await.unwrap();
    assert_eq!(desk.payments(), 1);
    assert_eq!(fork.state().await.unwrap().remembered_calls(), []);
}

#[tokio::test(start_paused = true)]
async fn first_answer_can_be_regenerated_without_paying_again() {
    let desk = Desk::new().await;
    say(&desk.session, "pay").await;
    let fork = desk.session.fork_at(TurnNumber(0), "again").await.unwrap();
    let outcome = fork.turn("pay").await.unwrap();
    assert_eq!((outcome.turn, outcome.approvals.len(), desk.payments()), (TurnNumber::FIRST, 1, 1));
}

#[tokio::test(start_paused = true)]
async fn forked_task_has_no_doubt_about_the_call_that_started_it() {
    let desk = Desk::new().await;
    say(&desk.session, "hello").await;
    say(&desk.session, "delegate with a copy").await;
    let task = desk.task_of(&desk.session).await;
    assert_eq!(task.unknown_calls().await.unwrap(), []);
    assert!(task.history().await.unwrap().iter().all(|message| !message.parts().text().contains("start_task")));
}
