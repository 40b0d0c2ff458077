//! `keelwork skills` and `keelwork trust`.

use keelwork::workspace::skills::{Problem, Trust};
use serde_json::json;

use crate::failure::{Failure, Status};
use crate::terminal::{Console, Tone, table};
use crate::{flags::Common, home, host::Host};

pub(super) fn list(host: &Host, console: &mut Console) -> Result<Status, Failure> {
    host.mention_untrusted(console);
    let (skills, problems) = host.skills.found(&host.config.options("skills")?);
    if console.is_json() {
        for found in &skills {
            let skill = &found.skill;
            let file = found.file.to_string_lossy();
            let name = &skill.name;
            let description = &skill.description;
            console.record(
                "skill",
                &json!({"name": name, "description": description, "always_on": skill.always_on, "file": file}),
            );
        }
    } else if skills.is_empty() {
        console.note(
            Tone::Plain,
            "No skills. A skill is a file .agents/skills/NAME/SKILL.md, in the workspace or the home folder.",
        );
    } else {
        let rows: Vec<_> =
            skills.iter().map(|it| [it.skill.name.to_string(), it.skill.description.to_string()]).collect();
        table(&rows).iter().for_each(|line| console.print(Tone::Plain, line));
    }
    problems.iter().for_each(|problem| report(problem, console));
    Ok(if problems.is_empty() { Status::Completed } else { Status::Failed })
}

pub(super) fn trust(revoke: bool, common: &Common, console: &mut Console) -> Result<Status, Failure> {
    // The workspace's own configuration has no say here, so a broken one can still be revoked.
    let host = Host::load_with(common, |_, _| Ok(None))?;
    let folder = crate::trust::read(&host.workspace(None)?);
    let trust = Trust::in_home(&host.home);
    let root = folder.root().display();
    if revoke {
        trust.revoke(&folder)?;
        if console.is_json() {
            console.record("revoked", &json!({"workspace": folder.root()}));
        } else {
            console.note(Tone::Plain, &format!("Nothing in {root} is trusted now."));
        }
        return Ok(Status::Completed);
    }
    // A configuration that would stop every command is not accepted.
    Host::load_with(common, |_, _| Ok(Some(folder.clone())))?;
    home::create(&host.home)?;
    trust.accept(&folder)?;
    match folder.files().next() {
        Some(_) => console.note(Tone::Plain, &format!("Trusted in {root}, until they change:")),
        None => console.note(Tone::Plain, &format!("{root} has no keelwork.toml, AGENTS.md or skills to trust.")),
    }
    for file in folder.files() {
        if console.is_json() {
            console.record("trusted", &json!({"file": file}))
        } else {
            console.print(Tone::Plain, file)
        }
    }
    folder.problems().iter().for_each(|problem| report(problem, console));
    Ok(Status::Completed)
}

fn report(problem: &Problem, console: &mut Console) {
    if console.is_json() {
        let file = problem.file.to_string_lossy();
        console.record("problem", &json!({"file": file, "line": problem.line, "cause": problem.cause}));
    } else {
        console.print(Tone::Bad, &problem.to_string());
    }
}
