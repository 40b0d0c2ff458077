//! Taking back a turn's changes to files, and the copies that make it possible.

use std::{fs, sync::Arc, time::Duration};

use keelwork::TurnNumber;
use keelwork::workspace::{self, fs::LocalFileSystem};
use serde_json::{Value, json};

use crate::script::{SENTENCE, Script};
use crate::site::{Client, Site, session};
use crate::{Result, home::Home, peers::Peers, require_eq, seed::SESSION};

pub(super) async fn written_files(site: &Site) -> Result<Duration> {
    time_undo(site, site.size).await
}

pub(super) async fn one_file(site: &Site) -> Result<Duration> {
    time_undo(site, 1).await
}

async fn time_undo(site: &Site, files: usize) -> Result<Duration> {
    let writes = (0..files).map(|number| json!({"path": file_name(number), "content": SENTENCE}));
    let writing = site.turn(Script::saying("Done").calls("write", writes)).await?;
    site.turn(Script::saying("Later")).await?.require_reply("Later")?;
    require_eq("the files that were written", file_count(site)?, files)?;
    let ((), time) = site.timed(undo(site, writing.number)).await?;
    require_eq("the files that are left", file_count(site)?, 0)?;
    Ok(time)
}

/// The sandbox is off, so that the benchmark needs no bubblewrap.
pub(super) fn fill_workspace(home: &Home, _: &Peers, files: usize) -> Result<Value> {
    for number in 0..files {
        fs::write(home.workspace().join(file_name(number)), format!("{number}\n{}", SENTENCE.repeat(80)))?;
    }
    Ok(json!({"tools": {"grants": ["shell.exec"]}, "workspace": {"sandbox": {"enabled": false}}}))
}

/// Times the turn in which the workspace is copied. The undo only checks that copy.
pub(super) async fn first_command(site: &Site) -> Result<Duration> {
    let name = file_name(0);
    let read = || fs::read_to_string(site.home.workspace().join(&name));
    let original = read()?;
    let script = Script::saying("Done").call("bash", json!({"command": format!("echo more >> {name}")}));
    let time = site.time_turn(script, "Done").await?;
    require_eq("the changed file", read()?, format!("{original}more\n"))?;
    undo(site, 1).await?;
    require_eq("the restored file", read()?, original)?;
    Ok(time)
}

/// The server has no route for it, so the command stands in.
async fn undo(site: &Site, turn: u64) -> Result {
    let Client::Library(agent) = &site.client else {
        return site.command(&["undo", SESSION, "--turn", &turn.to_string()]).await.map(drop);
    };
    let files = Arc::new(LocalFileSystem::new(site.home.workspace())?);
    workspace::undo_turn(&**agent.steps().sessions(), session(agent).await?.key(), files, TurnNumber(turn)).await?;
    Ok(())
}

fn file_name(number: usize) -> String {
    format!("file-{number}.txt")
}

fn file_count(site: &Site) -> Result<usize> {
    Ok(fs::read_dir(site.home.workspace())?.count())
}
