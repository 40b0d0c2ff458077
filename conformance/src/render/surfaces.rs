//! What a [`Surfaces`](keelwork_render::Surfaces) promises.

use futures_util::future::join_all;
use keelwork_core::{Key, Result, SessionKey, sessions::Fork, tool::ToolContext, turn::Ending};
use keelwork_render::{Publish, Surface};
use serde_json::{Value, json};

use super::{Subject, refusal, shared};
use crate::Checked;

kit! { $ surfaces_tests, render::surfaces::kit, dyn Subject;
    versions_count_snapshots: "Each name has its latest snapshot, and its versions count from 1.",
    journal_holds_the_surfaces: "Another process and a fork see the same surfaces, and another owner none.",
    repeated_operation_changes_nothing: "A repeated operation gives its first version, and other content is refused.",
    stale_writer_is_refused: "A writer that saw an older version changes nothing.",
    one_racing_writer_wins: "Of the writers that replace one version at once, exactly one succeeds.",
    tool_publishes_only_while_its_turn_is_held: "A tool whose turn is over changes nothing.",
    limits_are_kept: "32 KiB and 64 names are taken; more, and a bad name, are refused.",
}

fn cart(operation: &str, content: impl Into<Value>) -> Result<Publish> {
    Ok(Publish::new("cart", Key::new(operation)?, content.into()))
}

async fn versions_count_snapshots(subject: &dyn Subject) -> Checked {
    let (key, here, _) = shared(subject).await?;
    ensure_eq!(here.surfaces.publish(&key, cart("a", 1)?).await?, 1, "the first version");
    ensure_eq!(here.surfaces.publish(&key, cart("b", 2)?).await?, 2, "the second version");
    here.surfaces.publish(&key, Publish::new("bill", Key::new("a")?, Value::Null)).await?;
    let expected = [Surface::new("bill", 1, Value::Null), Surface::new("cart", 2, json!(2))];
    ensure_eq!(here.surfaces.list(&key).await?, expected, "the list");
    Ok(())
}

async fn journal_holds_the_surfaces(subject: &dyn Subject) -> Checked {
    let (key, here, there) = shared(subject).await?;
    here.surfaces.publish(&key, cart("a", 1)?).await?;
    here.hold(&key).await?.end(Ending::Completed).await?;
    let fork = here.sessions.fork(Fork::new(key.clone())).await?.header.key;
    for session in [&key, &fork] {
        ensure_eq!(there.surfaces.list(session).await?, [Surface::new("cart", 1, json!(1))], "the list of {session:?}");
    }
    let foreign = there.surfaces.list(&SessionKey::new("bob", &key.id)?).await;
    ensure_eq!(refusal(foreign).as_deref(), Some("session.not_found"), "another owner's error");
    Ok(())
}

async fn repeated_operation_changes_nothing(subject: &dyn Subject) -> Checked {
    let (key, here, there) = shared(subject).await?;
    here.surfaces.publish(&key, cart("a", 1)?.replacing(0)).await?;
    here.surfaces.publish(&key, cart("b", 2)?).await?;
    ensure_eq!(there.surfaces.publish(&key, cart("a", 1)?.replacing(0)).await?, 1, "the repeat's version");
    let other = there.surfaces.publish(&key, cart("a", 3)?).await;
    ensure_eq!(refusal(other).as_deref(), Some("surface.operation_conflict"), "the error for other content");
    ensure_eq!(here.surfaces.list(&key).await?, [Surface::new("cart", 2, json!(2))], "the list");
    Ok(())
}

async fn stale_writer_is_refused(subject: &dyn Subject) -> Checked {
    let (key, here, there) = shared(subject).await?;
    here.surfaces.publish(&key, cart("a", 1)?).await?;
    here.surfaces.publish(&key, cart("b", 2)?.replacing(1)).await?;
    for seen in [0, 1, 3] {
        let late = there.surfaces.publish(&key, cart("c", 3)?.replacing(seen)).await;
        ensure_eq!(refusal(late).as_deref(), Some("surface.stale"), "the error for version {seen}");
    }
    ensure_eq!(here.surfaces.list(&key).await?, [Surface::new("cart", 2, json!(2))], "the list");
    Ok(())
}

async fn one_racing_writer_wins(subject: &dyn Subject) -> Checked {
    let (key, here, there) = shared(subject).await?;
    let write = async |writer: usize| {
        let publish = cart(&writer.to_string(), writer)?.replacing(0);
        [&here, &there][writer % 2].surfaces.publish(&key, publish).await
    };
    let results = join_all((0..8).map(write)).await;
    let winners: Vec<_> = (0..8).filter(|writer| results[*writer].is_ok()).collect();
    ensure!(winners.len() == 1, "the writers got {results:?}");
    ensure_eq!(here.surfaces.list(&key).await?, [Surface::new("cart", 1, json!(winners[0]))], "the list");
    Ok(())
}

async fn tool_publishes_only_while_its_turn_is_held(subject: &dyn Subject) -> Checked {
    let (key, here, _) = shared(subject).await?;
    let turn = here.hold(&key).await?;
    let call = ToolContext::new(turn.clone(), "call".into(), "key".into(), |text| text);
    ensure_eq!(here.surfaces.publish_from(&call, cart("a", 1)?).await?, 1, "the tool's version");
    turn.end(Ending::Completed).await?;
    ensure!(here.surfaces.publish_from(&call, cart("b", 2)?).await.is_err(), "a tool published after its turn");
    ensure_eq!(here.surfaces.list(&key).await?, [Surface::new("cart", 1, json!(1))], "the list");
    Ok(())
}

async fn limits_are_kept(subject: &dyn Subject) -> Checked {
    let (key, here, _) = shared(subject).await?;
    let put = async |name: &str, bytes: usize| {
        // Two of the bytes are the string's quotes.
        refusal(here.surfaces.publish(&key, Publish::new(name, Key::random(), json!("x".repeat(bytes - 2)))).await)
    };
    ensure_eq!(put("0", 32 << 10).await, None::<String>, "the error at the limit");
    ensure_eq!(put("0", (32 << 10) + 1).await.as_deref(), Some("surface.too_large"), "the error past it");
    ensure_eq!(put("a b", 2).await.as_deref(), Some("surface.invalid"), "the error for a bad name");
    for name in 1..64 {
        ensure_eq!(put(&name.to_string(), 2).await, None::<String>, "the error for name {name}");
    }
    ensure_eq!(put("more", 2).await.as_deref(), Some("surface.too_many"), "the error for one name too many");
    ensure_eq!(put("0", 2).await, None::<String>, "the error for a known name");
    Ok(())
}
