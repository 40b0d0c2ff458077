//! `keelwork tasks`, and the server that runs them.

use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::server::{call, text};
use crate::world::World;

const SERVE: &str = "serve --listen 127.0.0.1:0 --json";

/// The first item of `tasks list` that is `wanted`, once there is one. Only the store tells of it.
fn listed(world: &World, wanted: impl Fn(&Value) -> bool) -> Value {
    let give_up = Instant::now() + Duration::from_secs(120);
    loop {
        let items = world.run("tasks list --json").exits(0).lines();
        match items.iter().find(|item| wanted(item)) {
            Some(item) => return item.clone(),
            None => assert!(Instant::now() < give_up, "it is not among {items:?}"),
        }
        std::thread::sleep(Duration::from_millis(100));
    }
}

#[test]
fn schedule_is_added_once_listed_and_cancelled() {
    let world = World::new([]);
    world.run("tasks").exits(0).says("There are no tasks");
    let add = "tasks add --id digest --cron '0 9 * * MON-FRI' --zone Europe/Oslo";
    for _ in 0..2 {
        world.run(&format!("{add} Summarise")).exits(0).prints("digest\n").says("next due at");
    }
    world.run(&format!("{add} Other")).exits(2).says("schedule.conflict");
    world.run("tasks add --cron '0 0 30 2 *' Never").exits(2).says("never comes");
    world.run("tasks add --at 2999-01-01T00:00:00Z --zone Europe/Oslo Soon").exits(2).says("--zone");
    world.run("tasks add --at tomorrow Soon").exits(2).says("such as 2031");
    assert_eq!(world.run("sessions list --json").exits(0).lines().len(), 1, "a refusal leaves no session behind");

    let schedule = listed(&world, |_| true);
    assert_eq!(
        [&schedule["type"], &schedule["cron"], &schedule["zone"]],
        ["schedule", "0 9 * * MON-FRI", "Europe/Oslo"]
    );
    world.run("tasks cancel digest").exits(0).says("Removed the schedule");
    world.run("tasks cancel digest").exits(2).says("task.not_found");
    world.run("tasks add --id now Look").exits(0);
    world.run("tasks cancel now").exits(0).says("is cancelled");
}

#[test]
fn schedule_follows_the_local_clock_unless_it_names_a_zone() {
    let world = World::new([]);
    let add = |flags: &str, zone: &str| {
        world.run_with(&format!("tasks add --cron '0 9 * * *' {flags} Digest"), |command| command.env("TZ", zone))
    };
    for (id, flags, local, stored, in_utc) in [
        ("local", "", "Asia/Tokyo", "Asia/Tokyo", "T00:00"),
        ("colon", "", ":Asia/Kolkata", "Asia/Kolkata", "T03:30"),
        ("nameless", "", "UTC0", "UTC", "T09:00"),
        ("given", "--zone UTC", "Asia/Tokyo", "UTC", "T09:00"),
    ] {
        add(&format!("--id {id} {flags}"), local).exits(0).says(stored);
        let schedule = listed(&world, |schedule| schedule["id"] == id);
        assert_eq!((schedule["zone"].as_str(), &schedule["next"].as_str().unwrap()[10..16]), (Some(stored), in_utc));
    }
    for rule in ["JST-9", "GMT0BST,M3.5.0/1,M10.5.0"] {
        add("", rule).exits(2).says("give one with --zone");
    }
}

#[test]
fn server_runs_a_task_in_its_own_folder_only_and_with_its_own_grants_only() {
    let write = || call("write", json!({"path": "a.txt", "content": "new"}));
    let world = World::new([write(), text("Refused"), write(), text("Written")]);
    world.run("tasks add --id a --allow fs.write Write").exits(0);
    world.run_elsewhere("tasks add --id b Write").exits(0);

    let _elsewhere = world.start(&format!("{SERVE} --workspace ../elsewhere --allow fs.write"));
    assert_eq!(listed(&world, |task| task["id"] == "b" && task["status"] == "completed")["reply"], "Refused");
    assert_eq!(listed(&world, |task| task["id"] == "a")["status"], "queued");
    let _here = world.start(SERVE);
    listed(&world, |task| task["reply"] == "Written");
    assert_eq!((world.read("work/a.txt").as_deref(), world.read("elsewhere/a.txt")), (Some("new"), None));
}

#[test]
fn server_fires_a_schedule_and_its_session_answers_the_result() {
    let world = World::new([text("Hello"), text("All is well"), text("Good")]);
    world.run("run hi --session s").exits(0);
    let add =
        format!("tasks add --id check --session s --fork --allow fs.write --at {} Check", keelwork::Timestamp::now());
    world.run(&add).exits(0).says("does not get fs.write");
    let _server = world.start(SERVE);
    listed(&world, |task| task["schedule"] == "check" && world.stored("s", "turn.ended", "outcome").len() == 2);
    let requests = world.server.requests();
    assert!(requests[1].said().contains(&"Hello") && requests[2].said().last().unwrap().contains("All is well"));
}

#[test]
fn models_task_belongs_to_the_folder_that_its_turn_worked_in() {
    let script =
        [text("Hello"), call("start_task", json!({"prompt": "Look"})), text("Started"), text("Seen"), text("Good")];
    let world =
        World::configured("[tasks]\ntools = ['start_task', 'task_status']\n[tools]\nask = ['task_status']", script);
    world.run("check").exits(0);
    world.run("run hi --session s").exits(0);
    world.run_elsewhere("run delegate --session s").exits(0);
    let _server = world.start(&format!("{SERVE} --workspace ../elsewhere"));
    listed(&world, |task| task["reply"] == "Seen");
}
