//! Agents that share a store in memory, whose clock is Tokio's.

use std::{sync::Arc, time::Duration};

use keelwork::sessions::MemoryLog;
use keelwork::{Agent, AgentBuilder, Result, Session, state::SessionState};
use keelwork_conformance::{ScriptedModel, Step};
use keelwork_tasks::{Tasks, TasksPlugin};

pub(crate) fn agent(log: &MemoryLog, model: &ScriptedModel, plugin: TasksPlugin) -> AgentBuilder {
    keelwork::standard().plugin(log.handle()).plugin(model.clone()).plugin(plugin)
}

pub(crate) async fn open(builder: AgentBuilder) -> (Agent, Arc<dyn Tasks>, Session) {
    let agent = builder.build().await.unwrap();
    let (tasks, session) = (agent.port().unwrap(), agent.session("ada", "s").await.unwrap());
    (agent, tasks, session)
}

/// A model that does what `decide` makes of the last message's text.
pub(crate) fn replying(decide: impl Fn(&str) -> Step + Send + Sync + 'static) -> ScriptedModel {
    ScriptedModel::from_fn(move |request| decide(&request.messages.last().unwrap().parts().text()))
}

/// Waits, in paused time, until the session's turn of this number has ended.
pub(crate) async fn after_turn(session: &Session, number: u64) -> Result<Arc<SessionState>> {
    for _ in 0..100 {
        let state = session.state().await?;
        if state.turn(keelwork::TurnNumber(number)).is_some_and(|turn| turn.ended.is_some()) {
            return Ok(state);
        }
        tokio::time::sleep(Duration::from_secs(5)).await;
    }
    panic!("turn {number} did not end");
}
