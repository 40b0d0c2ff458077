//! Turns that wait, and the notices of them.

use std::{collections::HashSet, fs, time::Duration};

use keelwork::TurnStatus;
use serde_json::{Value, json};

use crate::script::{Reply, Script};
use crate::{Result, home::Home, host, peers::Peers, require, require_eq, seed, site::Site, turn::Message};

pub(super) fn ask_before_write(_: &Home, _: &Peers, _: usize) -> Result<Value> {
    Ok(json!({"tools": {"grants": ["fs.write"], "ask": ["write"]}}))
}

pub(super) async fn approval(site: &Site) -> Result<Duration> {
    let waiting = site.turn(Script::saying("Done").call("write", json!({"path": "a.txt", "content": "draft"}))).await?;
    let edited = json!({"path": "a.txt", "content": "edited"});
    let (turn, time) = site.timed(site.approve(waiting.wait()?, edited)).await?;
    turn.require_reply("Done")?;
    require_eq("the file", fs::read_to_string(site.home.workspace().join("a.txt"))?.as_str(), "edited")?;
    Ok(time)
}

pub(super) async fn question(site: &Site) -> Result<Duration> {
    time_answer(site, seed::question().into()).await
}

pub(super) async fn client_tool(site: &Site) -> Result<Duration> {
    let script = Script::new(Reply::Results).call("pick_colour", json!({}));
    time_answer(site, Message { client_tool: Some("pick_colour"), ..script.into() }).await
}

async fn time_answer(site: &Site, message: Message) -> Result<Duration> {
    let waiting = site.turn(message).await?;
    let (turn, time) = site.timed(site.answer(waiting.wait()?, "ochre")).await?;
    require(turn.reply.contains("ochre"), format!("the model was given {}", turn.reply))?;
    Ok(time)
}

/// A call of one of the host's durable tools, and the reply that must follow it.
fn durable_call(tool: &str, count: usize) -> (Script, String) {
    (Script::new(Reply::Results).call(tool, json!({"count": count})), (0..count).sum::<usize>().to_string())
}

pub(super) async fn steps(site: &Site) -> Result<Duration> {
    let (script, sum) = durable_call("steps", site.size);
    site.time_turn(script, &sum).await
}

pub(super) async fn signals(site: &Site) -> Result<Duration> {
    let (script, sum) = durable_call("signals", site.size);
    let run = async {
        let mut turn = site.turn(script).await?;
        for number in 0..site.size as u64 {
            site.signal(&host::signal_name(number), number).await?;
            turn = site.resume().await?;
        }
        Ok(turn)
    };
    let (turn, time) = site.timed(run).await?;
    turn.require_reply(&sum)?;
    Ok(time)
}

pub(super) async fn timers(site: &Site) -> Result<Duration> {
    let (script, sum) = durable_call("timers", site.size);
    let run = async {
        let mut turn = site.turn(script).await?;
        let mut resumptions = 0;
        while turn.status == TurnStatus::Suspended && resumptions < site.size {
            tokio::time::sleep(2 * host::TIMER).await;
            turn = site.resume().await?;
            resumptions += 1;
        }
        require(resumptions > 0, "no timer suspended the turn")?;
        Ok(turn)
    };
    let (turn, time) = site.timed(run).await?;
    turn.require_reply(&sum)?;
    Ok(time)
}

pub(super) fn notify(_: &Home, peers: &Peers, _: usize) -> Result<Value> {
    peers.notified.send_replace(HashSet::new());
    Ok(json!({"notify": {"url": peers.webhook_url}}))
}

pub(super) async fn notifier(site: &Site) -> Result<Duration> {
    let mut notified = site.peers.notified.subscribe();
    let all_sent = async { Ok(notified.wait_for(|sessions| sessions.len() >= site.size).await?.clone()) };
    let (sessions, time) = site.timed(all_sent).await?;
    require_eq("the sessions in the notices", sessions, (0..site.size).map(seed::session_id).collect())?;
    Ok(time)
}
