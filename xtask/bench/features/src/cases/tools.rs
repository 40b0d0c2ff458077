//! Notes, skills and the tools of an MCP server.

use std::{fs, sync::atomic::Ordering, time::Duration};

use serde_json::{Value, json};

use crate::home::{Home, OWNER};
use crate::script::{MARK, Reply, Script};
use crate::{Result, peers::Peers, require, require_eq, seed, site::Site};

pub(super) fn allow_notes(_: &Home, _: &Peers, _: usize) -> Result<Value> {
    Ok(json!({"notes": {"max_notes": seed::MAX_NOTES}}))
}

pub(super) async fn notes(site: &Site) -> Result<Duration> {
    let script = Script::new(Reply::Marks).call("remember", json!({"text": "Prefers tabs"}));
    let time = site.time_turn(script, &site.size.to_string()).await?;
    let notes = site.inspect(async |agent| Ok(seed::notebook(agent)?.list(OWNER).await?)).await?;
    require_eq("the notes", notes.len(), site.size + 1)?;
    Ok(time)
}

pub(super) fn write_skills(home: &Home, _: &Peers, count: usize) -> Result<Value> {
    let instructions = "Read the request, and then fill in the form.\n".repeat(50);
    for number in 0..count {
        let folder = home.keelwork().join(format!(".agents/skills/skill-{number}"));
        fs::create_dir_all(&folder)?;
        let text = format!("---\ndescription: Use for form {number}\n---\n{instructions}Sign it {MARK}.\n");
        fs::write(folder.join("SKILL.md"), text)?;
    }
    Ok(json!({}))
}

/// Every skill has the mark, and the model must be sent only the one that it loads.
pub(super) async fn skill(site: &Site) -> Result<Duration> {
    let name = format!("skill-{}", site.size - 1);
    site.time_turn(Script::new(Reply::Marks).call("load_skill", json!({"name": name})), "1").await
}

pub(super) fn connect_mcp(_: &Home, peers: &Peers, tools: usize) -> Result<Value> {
    peers.mcp_tools.store(tools, Ordering::SeqCst);
    Ok(json!({"mcp": {"start_timeout_seconds": 120, "servers": {"records": {"url": peers.mcp_url, "trusted": true}}}}))
}

pub(super) async fn mcp_search(site: &Site) -> Result<Duration> {
    let last = site.size - 1;
    let tool = format!("records__find_{last}");
    let script = Script::new(Reply::Results)
        .call("search_tools", json!({"query": format!("shelf{last}x")}))
        .call(&tool, json!({"filter": "Ada"}));
    let (turn, time) = site.timed(site.turn(script)).await?;
    let (found, result) = turn.reply.split_once('\n').unwrap_or_default();
    require(found.contains(&tool), format!("the search gave {found}"))?;
    require_eq("the tool's result", result, &format!("ran \"find_{last}\""))?;
    Ok(time)
}
