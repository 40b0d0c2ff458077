//! The plugin and the driver. Time is paused, so a sleep only lets everything else run first.

use std::{sync::Arc, sync::atomic::Ordering::SeqCst, time::Duration};

use keelwork_conformance::ScriptedModel;
use keelwork_core::{Error, log::SessionLog};
use keelwork_guided::{GuidedStatus::*, *};
use keelwork_loop::LoopPlugin;
use keelwork_sdk::Agent;
use keelwork_sessions::{MemoryLog, SessionsPlugin};
use keelwork_tools::ToolsPlugin;
use tokio::time::sleep;

use crate::device::{Device, ada, fire, observed, plan};
use crate::store::Probe;

const MOMENT: Duration = Duration::from_secs(1);

#[tokio::test(start_paused = true)]
async fn plugin_recovers_while_the_agent_runs_and_closes_at_its_shutdown() {
    let device = Device::default();
    let log = MemoryLog::new();
    observed(&device.on(Probe::on(&log))).await;

    let own = device.clone();
    let store: Arc<dyn SessionLog> = Arc::new(Probe::on(&log));
    let plugin = GuidedPlugin::new(move |log| GuidedTasks::builder(log, own.clone(), own.clone()));
    let agent = Agent::builder().plugin(SessionsPlugin::new()).plugin(ToolsPlugin::new()).plugin(LoopPlugin::new());
    let agent = agent.plugin(ScriptedModel::new([])).provide("store", store);
    let agent = agent.plugin(plugin).build().await.unwrap();
    let tasks = agent.port::<GuidedTasks>().unwrap();
    sleep(Duration::from_secs(66)).await;
    let task = tasks.get(&ada()).await.unwrap();
    assert_eq!(task.status, Paused);

    tasks.resume(&task).await.unwrap();
    agent.shutdown(MOMENT).await.unwrap();
    assert_eq!(device.on(log).get(&task).await.unwrap().status, Paused);
    assert_eq!(*device.cleanups.lock(), [CleanupReason::Close]);
}

#[tokio::test(start_paused = true)]
async fn driver_that_fails_leaves_no_task_active() {
    for (how, status, cleanups) in
        [("ends", Active, 0), ("fails", Paused, 1), ("panics", Paused, 1), ("blocks", Blocked, 0)]
    {
        let device = Device::default();
        let builder = device.builder(MemoryLog::new()).driver(move |tasks, task| async move {
            let task = tasks.observe(&task).await?;
            match how {
                "ends" => return Ok(()),
                "panics" => panic!("the planner broke"),
                "blocks" => drop(tasks.act(&task, plan(&task, "first", "error")).await?),
                _ => {}
            }
            Err(Error::new("plan.none", "there is no plan"))
        });
        let tasks = builder.build().unwrap();
        tasks.create(&ada(), "Book").await.unwrap();
        sleep(MOMENT).await;
        let task = tasks.get(&ada()).await.unwrap();
        assert_eq!((task.status, device.cleanups.lock().len()), (status, cleanups), "{how}");
    }
}

#[tokio::test(start_paused = true)]
async fn driver_of_an_earlier_epoch_does_not_stop_the_resumed_task() {
    let device = Device::default();
    let go = device.go.clone();
    let builder = device.builder(MemoryLog::new()).driver(move |tasks, task| {
        let go = go.clone();
        async move {
            go.cancelled().await;
            tasks.observe(&task).await.map(drop)
        }
    });
    let tasks = builder.build().unwrap();
    let task = tasks.create(&ada(), "Book").await.unwrap();
    tasks.resume(&tasks.pause(&task).await.unwrap()).await.unwrap();
    fire(&device.go);
    sleep(MOMENT).await;
    let task = tasks.get(&ada()).await.unwrap();
    assert_eq!((task.status, task.epoch, task.observed), (Active, 1, 2));
}

#[tokio::test(start_paused = true)]
async fn driver_that_meets_a_full_disk_poisons_nothing_and_its_task_is_recovered() {
    let probe = Probe::on(&MemoryLog::new());
    let is_full = probe.intercept().is_full.clone();
    let builder = Device::default().builder(probe.clone()).driver(move |tasks, task| {
        is_full.store(true, SeqCst);
        async move { tasks.observe(&task).await.map(drop) }
    });
    let tasks = builder.build().unwrap();
    tasks.create(&ada(), "Book").await.unwrap();
    sleep(MOMENT).await;
    probe.intercept().is_full.store(false, SeqCst);
    assert_eq!((tasks.is_poisoned(), tasks.recover(&ada()).await.unwrap()), (false, true));
}
