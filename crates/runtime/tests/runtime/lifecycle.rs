//! Starting, running and stopping. Time is paused, so a sleep ends only once every task is idle.

use std::{error::Error as _, future::pending, time::Duration};

use keelwork_core::{CancelReason, Error, Result};
use keelwork_runtime::{Graph, Plan, Running, TurnScope};
use tokio::time::{Instant, sleep, timeout};

use crate::probe::{End, Log, Model, Probe, Trace, probe};
use crate::turn::{runner, turn};

const DEADLINE: Duration = Duration::from_secs(10);

async fn start(graph: Graph) -> Result<Running> {
    graph.resolve()?.start().await
}

async fn until_idle() {
    sleep(DEADLINE * 100).await;
}

/// `store` starts first, then `middle`, then `app`.
fn chain(trace: &Trace, middle: impl FnOnce(Probe) -> Probe) -> Graph {
    Graph::new()
        .plugin(trace.probe("app").requires::<Model>())
        .plugin(middle(trace.probe("middle").requires::<Log>().provides::<Model>()))
        .plugin(trace.probe("store").provides::<Log>())
}

const RELEASED: [&str; 4] = ["start store", "start middle log=store", "stop middle", "stop store"];

async fn broken(text: &'static str) -> Result<()> {
    Err(Error::new("store.unavailable", text))
}

async fn panicking() -> Result<()> {
    panic!("a hook panics")
}

#[tokio::test]
async fn plugins_start_in_dependency_order_and_stop_in_reverse_once() {
    let trace = Trace::default();
    let running = start(chain(&trace, |middle| middle)).await.unwrap();
    assert_eq!(trace.take(), ["start store", "start middle log=store", "start app model=middle"]);
    running.stop(DEADLINE).await.unwrap();
    running.stop(DEADLINE).await.unwrap();
    assert_eq!(trace.take(), ["stop app", "stop middle", "stop store"]);
}

#[test]
fn resolving_activates_nothing() {
    let trace = Trace::default();
    chain(&trace, |middle| middle).resolve().unwrap();
    assert!(trace.take().is_empty());
}

#[tokio::test]
async fn failed_activation_releases_what_started_and_keeps_its_code() {
    let trace = Trace::default();
    let error = start(chain(&trace, |middle| middle.ends(End::Fail))).await.unwrap_err();
    assert_eq!(trace.take(), RELEASED);
    assert_eq!(error.to_string(), "plugin `middle` failed to start: the database is locked [store.unavailable]");
    assert!(error.is_retryable() && error.source().is_some());
}

#[tokio::test]
async fn panicking_activation_releases_what_started_and_is_not_quoted() {
    let trace = Trace::default();
    let error = start(chain(&trace, |middle| middle.ends(End::Panic))).await.unwrap_err();
    assert_eq!(trace.take(), RELEASED);
    insta::assert_snapshot!(error, @"plugin `middle`, while starting, panicked; see the process's panic output [plugin.panicked]");
}

#[tokio::test]
async fn undelivered_port_fails_the_start() {
    let trace = Trace::default();
    let error = start(chain(&trace, |middle| middle.ends(End::Withhold))).await.unwrap_err();
    assert_eq!(trace.take(), RELEASED);
    insta::assert_snapshot!(error, @"plugin `middle` declares that it provides `model`, but did not deliver it; call `Wiring::provide` in its `activate`, or drop the port from its manifest [plugin.undelivered_port]");
}

#[tokio::test]
async fn undeclared_port_cannot_be_reached() {
    let nosy = probe("nosy").acts(|wiring| wiring.require::<Log>().map(drop));
    let error = start(Graph::new().plugin(probe("a").provides::<Log>()).plugin(nosy)).await.unwrap_err();
    assert_eq!(error.code(), "plugin.undeclared_port");
}

#[tokio::test(start_paused = true)]
async fn dropped_start_releases_what_started_and_the_activation_in_progress() {
    let trace = Trace::default();
    timeout(DEADLINE, start(chain(&trace, |middle| middle.ends(End::Hang)))).await.unwrap_err();
    until_idle().await;
    assert_eq!(trace.take(), RELEASED);
}

#[tokio::test]
async fn every_stop_hook_runs_though_some_fail() {
    let trace = Trace::default();
    let graph = chain(&trace, |middle| {
        middle.acts(|wiring| {
            wiring.on_stop(broken("the disk is full"));
            wiring.on_stop(panicking());
            Ok(())
        })
    });
    let running = start(graph).await.unwrap();
    trace.take();
    let error = running.stop(DEADLINE).await.unwrap_err();
    assert_eq!(running.stop(DEADLINE).await, Err(error.clone()));
    assert_eq!(trace.take(), ["stop app", "stop middle", "stop store"]);
    insta::assert_snapshot!(error, @"plugin `middle` failed to stop: its stop hook panicked; see the process's panic output [plugin.panicked]; plugin `middle` failed to stop: the disk is full [store.unavailable] [plugin.stop_failed]");
}

fn slow_to_stop(trace: &Trace) -> Graph {
    let notes = trace.clone();
    chain(trace, |middle| {
        middle.acts(move |wiring| {
            let notes = notes.clone();
            wiring.on_stop(async move {
                notes.note("flush begins");
                sleep(DEADLINE * 2).await;
                notes.note("flush ends");
                Ok(())
            });
            Ok(())
        })
    })
}

const FLUSHED: [&str; 5] = ["stop app", "flush begins", "flush ends", "stop middle", "stop store"];

#[tokio::test(start_paused = true)]
async fn dropped_stop_is_finished_by_the_next() {
    let trace = Trace::default();
    let running = start(slow_to_stop(&trace)).await.unwrap();
    trace.take();
    timeout(DEADLINE, running.stop(DEADLINE)).await.unwrap_err();
    running.stop(DEADLINE).await.unwrap();
    assert_eq!(trace.take(), FLUSHED);
}

#[tokio::test(start_paused = true)]
async fn second_stop_waits_for_the_first() {
    let trace = Trace::default();
    let running = start(slow_to_stop(&trace)).await.unwrap();
    trace.take();
    let second = async {
        running.stop(DEADLINE).await.unwrap();
        trace.take()
    };
    let (first, seen_by_second) = tokio::join!(biased; running.stop(DEADLINE), second);
    first.unwrap();
    assert_eq!(seen_by_second, FLUSHED);
}

/// Notes when it is dropped.
struct Farewell(Trace);

impl Drop for Farewell {
    fn drop(&mut self) {
        self.0.note("run hook gone");
    }
}

/// A plugin whose run hook takes `wind_down` to end after the signal.
fn worker(trace: &Trace, wind_down: Duration) -> Graph {
    let notes = trace.clone();
    Graph::new().plugin(trace.probe("worker").acts(move |wiring| {
        let notes = notes.clone();
        wiring.on_run(move |_, signal| async move {
            let farewell = Farewell(notes);
            farewell.0.note("running");
            assert_eq!(signal.cancelled().await, CancelReason::Shutdown);
            sleep(wind_down).await;
            farewell.0.note("wound down");
            Ok(())
        });
        Ok(())
    }))
}

#[tokio::test(start_paused = true)]
async fn run_hook_starts_once_when_asked_and_ends_before_stop_hooks() {
    let trace = Trace::default();
    let running = start(worker(&trace, DEADLINE / 2)).await.unwrap();
    until_idle().await;
    assert_eq!(trace.take(), ["start worker"]);
    running.run(runner());
    running.run(runner());
    let began = Instant::now();
    running.stop(DEADLINE).await.unwrap();
    assert_eq!(began.elapsed(), DEADLINE / 2);
    assert_eq!(trace.take(), ["running", "wound down", "run hook gone", "stop worker"]);
}

#[tokio::test(start_paused = true)]
async fn run_hook_is_aborted_at_the_deadline() {
    let trace = Trace::default();
    let running = start(worker(&trace, DEADLINE * 2)).await.unwrap();
    running.run(runner());
    let began = Instant::now();
    running.stop(DEADLINE).await.unwrap();
    assert_eq!(began.elapsed(), DEADLINE);
    assert_eq!(trace.take(), ["start worker", "running", "run hook gone", "stop worker"]);
}

#[tokio::test(start_paused = true)]
async fn run_after_stop_starts_nothing() {
    let trace = Trace::default();
    let running = start(worker(&trace, DEADLINE)).await.unwrap();
    running.stop(DEADLINE).await.unwrap();
    running.run(runner());
    until_idle().await;
    assert_eq!(trace.take(), ["start worker", "stop worker"]);
}

#[tokio::test(start_paused = true)]
async fn failing_run_hooks_leave_the_others_running() {
    let trace = Trace::default();
    let faulty = probe("faulty").acts(|wiring| {
        wiring.on_run(|_, _| broken("the queue is gone"));
        wiring.on_run(|_, _| panicking());
        wiring.on_run(|_, _| -> std::future::Pending<Result<()>> { panic!("a hook panics before its future") });
        Ok(())
    });
    let running = start(worker(&trace, Duration::ZERO).plugin(faulty)).await.unwrap();
    running.run(runner());
    until_idle().await;
    assert_eq!(trace.take(), ["start worker", "running"]);
    running.stop(Duration::MAX).await.unwrap();
    assert_eq!(trace.take(), ["wound down", "run hook gone", "stop worker"]);
}

#[tokio::test(start_paused = true)]
async fn dropped_graph_aborts_run_hooks_and_then_cleans_up() {
    let trace = Trace::default();
    let running = start(worker(&trace, DEADLINE)).await.unwrap();
    running.run(runner());
    until_idle().await;
    drop(running);
    until_idle().await;
    assert_eq!(trace.take(), ["start worker", "running", "run hook gone", "stop worker"]);
}

#[test]
fn graph_dropped_after_its_runtime_does_not_panic() {
    let trace = Trace::default();
    let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
    let running = runtime.block_on(start(Graph::new().plugin(trace.probe("store")))).unwrap();
    drop(runtime);
    drop(running);
    assert_eq!(trace.take(), ["start store"]);
}

#[tokio::test]
async fn whole_life_can_be_spawned_and_shared() {
    fn shared<T: Send + Sync>(value: T) -> T {
        value
    }
    let life = tokio::spawn(async {
        let plan: Plan = shared(Graph::new().plugin(probe("each").per_turn())).resolve()?;
        let running = shared(shared(plan).start().await?);
        let scope: TurnScope = running.enter(&turn().await).await?;
        scope.stop().await?;
        running.stop(DEADLINE).await
    });
    life.await.unwrap().unwrap();
}

#[tokio::test]
async fn run_hook_of_a_turn_scoped_plugin_is_refused() {
    let eager = probe("eager").per_turn().acts(|wiring| {
        wiring.on_run(|_, _| pending());
        Ok(())
    });
    let running = start(Graph::new().plugin(eager)).await.unwrap();
    insta::assert_snapshot!(running.enter(&turn().await).await.unwrap_err(), @"plugin `eager` is turn-scoped, so its `on_run` would never run; make it agent-scoped [plugin.run_in_turn]");
}
