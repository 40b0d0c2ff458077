//! Several runtimes, and a process that is killed, on one SQLite file.

use std::{env, path::Path, process::Stdio};

use futures_util::future::join_all;
use keelwork_guided::{GuidedStatus::*, OperationStatus as Op, *};
use keelwork_sqlite::SqliteLog;
use tokio::io::{AsyncBufReadExt, BufReader};

use crate::device::{Device, ada, fire, key, plan, refused};

/// Makes the test that is named below play the process that is killed.
const VICTIM: &str = "KEELWORK_TEST_GUIDED_DATABASE";

async fn open(device: &Device, path: &Path) -> GuidedTasks {
    device.on(SqliteLog::open(path).await.unwrap())
}

#[tokio::test]
async fn killed_process_is_recovered_at_once_and_a_live_one_is_not() {
    let device = Device::default();
    if let Some(path) = env::var_os(VICTIM) {
        let acting = device.begin(&open(&device, path.as_ref()).await, "wait after").await;
        println!("\nhas acted");
        panic!("the process was not killed: {:?}", acting.await);
    }
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("tasks.db");
    let mut victim = tokio::process::Command::new(env::current_exe().unwrap())
        .args(["--nocapture", "--exact", "processes::killed_process_is_recovered_at_once_and_a_live_one_is_not"])
        .env(VICTIM, &path)
        .stdout(Stdio::piped())
        .kill_on_drop(true)
        .spawn()
        .unwrap();
    let mut lines = BufReader::new(victim.stdout.take().unwrap()).lines();
    while lines.next_line().await.unwrap().expect("the process acts") != "has acted" {}
    device.effects.lock().push(key("first"));

    let tasks = open(&device, &path).await;
    assert_eq!((tasks.recover(&ada()).await.unwrap(), tasks.get(&ada()).await.unwrap().status), (false, Waiting));
    victim.kill().await.unwrap();
    assert!(tasks.recover(&ada()).await.unwrap());
    let task = tasks.get(&ada()).await.unwrap();
    assert_eq!((task.status, task.operation_status()), (Paused, Some(Op::Unknown)));

    let task = tasks.resume(&tasks.reconcile(&task).await.unwrap()).await.unwrap();
    assert_eq!(task.operation_status(), Some(Op::Succeeded));
    refused(tasks.act(&task, plan(&task, "first", "plain")).await, "task.replay");
}

#[tokio::test]
async fn runtimes_on_one_file_share_the_slot_and_stop_each_others_work() {
    let device = Device::default();
    let folder = tempfile::tempdir().unwrap();
    let owner = ada();
    let path = folder.path().join("tasks.db");
    let runtimes = [open(&device, &path).await, open(&device, &path).await];
    let created = join_all(runtimes.iter().cycle().take(6).map(|tasks| tasks.create(&owner, "Book"))).await;
    let codes: Vec<_> = created.iter().filter_map(|task| Some(task.as_ref().err()?.code())).collect();
    assert_eq!(codes, ["task.busy"; 5]);

    let stops = join_all(runtimes.iter().cycle().take(6).map(|tasks| tasks.pause(&owner))).await;
    let mut revisions: Vec<_> = stops.into_iter().map(|task| task.unwrap().revision).collect();
    revisions.sort_unstable();
    assert_eq!(revisions, [1, 2, 3, 4, 5, 6]);
    runtimes[1].cancel(&owner).await.unwrap();

    let acting = device.begin(&runtimes[0], "wait for abort").await;
    runtimes[1].cancel(&owner).await.unwrap();
    device.aborted.cancelled().await;
    fire(&device.go);
    refused(acting.await.unwrap(), "task.fenced");
    assert_eq!(runtimes[1].reconcile(&owner).await.unwrap().operation_status(), Some(Op::Succeeded));
}
