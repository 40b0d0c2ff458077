//! A known secret is neither stored nor sent, whichever way it comes in.

use keelwork_conformance::Step;
use keelwork_conformance::rig::{Runs, call, scripted};
use keelwork_core::event::Settlement;
use keelwork_core::tool::{Skill, Tool, ToolError};
use keelwork_sdk::Decision;
use serde_json::Value;

const KEY: &str = "kw-0a1b2c3d4e5f";

#[tokio::test]
async fn secret_is_redacted_from_every_message_and_from_the_system_prompt() {
    let script = [call("flaky"), call("pay"), Step::text("denied"), Step::text("read"), Step::text("settled")];
    let (builder, model) = scripted(script);
    let flaky = Tool::new("flaky", "Breaks", |_: Value, _| async { Err::<(), ToolError>("it broke".into()) });
    let builder = builder
        .secret(KEY)
        .system(format!("system {KEY}"))
        .prompt_section(|_| async { Ok(Some(format!("section {KEY}"))) })
        .skill(Skill::new("tax", format!("skill {KEY}"), "Be exact."))
        .tool(flaky)
        .tool(Runs::default().tool("pay").needs_approval());
    let agent = builder.build().await.unwrap();
    let session = agent.session("ada", "talk").await.unwrap();

    let asked = session.turn(format!("turn {KEY}")).key("first").await.unwrap();
    assert_eq!(session.turn(format!("turn {KEY}")).key("first").await.unwrap().turn, asked.turn);
    session.steer(format!("steer {KEY}")).await.unwrap();
    session.deliver("mail", format!("deliver {KEY}")).await.unwrap();
    let denial = Decision::deny().with_comment(format!("comment {KEY}"));
    session.decide(&asked.approvals[0].approval, denial).await.unwrap();
    session.follow(asked.turn).await.unwrap();
    agent.await_idle().await;
    session.settle(asked.unknown[0].call.clone(), Settlement::happened(format!("evidence {KEY}"))).await.unwrap();
    session.turn("and now?").await.unwrap();

    let stored = serde_json::to_string(&session.events().await.unwrap()).unwrap();
    let last = model.requests().pop().unwrap();
    let sent = last.messages.iter().fold(last.system.to_string(), |all, message| all + &message.parts().text());
    for text in [stored, sent] {
        assert!(!text.contains(KEY), "{text}");
        for way in ["system", "section", "skill", "turn", "steer", "deliver", "comment", "evidence"] {
            assert!(text.contains(&format!("{way} [redacted]")), "{way} in {text}");
        }
    }
}
