//! How much of a very large context window a request uses.

use keelwork_conformance::{ScriptedModel, Step};
use keelwork_core::model::ModelProfile;
use serde_json::json;

use crate::rig::{Known, agent, count, open, prose, tokens};

fn with_a_million_tokens(replies: usize) -> (ScriptedModel, Known) {
    let model = ScriptedModel::new((0..replies).map(|_| Step::text("Noted")));
    let mut profile = ModelProfile::default();
    profile.context_window = Some(1_000_000);
    (model.clone(), Known(model, profile))
}

#[tokio::test]
async fn a_long_conversation_is_compacted_well_before_a_huge_window_is_full() {
    for (options, is_compacted) in [(json!({}), true), (json!({"budget_tokens": 1_000_000}), false)] {
        let (model, known) = with_a_million_tokens(8);
        let (agent, session) = open(agent(known).configure("memory", options)).await;
        for _ in 0..8 {
            session.turn(prose(200_000)).await.unwrap();
        }
        assert_eq!(count(&agent, &session, "memory.compacted").await > 0, is_compacted);
        assert_eq!(model.requests().iter().all(|request| tokens(request) < 260_000), is_compacted);
    }
}

#[tokio::test]
async fn one_long_message_may_use_the_whole_window_and_stays_for_the_next_question() {
    let (model, known) = with_a_million_tokens(2);
    let (agent, session) = open(agent(known)).await;
    session.turn(prose(1_200_000)).await.unwrap();
    session.turn("And the second chapter?").await.unwrap();
    assert!(tokens(&model.requests()[1]) > 290_000);
    assert_eq!(count(&agent, &session, "memory.compacted").await, 0);
    assert!(session.turn(prose(6_000_000)).await.unwrap_err().message().contains("the limit is 737712"));
}
