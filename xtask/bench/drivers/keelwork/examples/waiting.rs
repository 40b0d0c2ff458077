//! Measures what waiting sessions cost a worker in another process, and how soon it acts on a signal. Linux only.
//!
//! `cargo xtask bench waiting` runs it, with the number of sessions.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, error::Error, fs, path::Path, thread};

use keelwork::event::Signal;
use keelwork::serde_json::{Value, json};
use keelwork::sessions::{SendSignal, WorkerPlugin};
use keelwork::{Agent, AgentBuilder, Flow, Key, SessionKey, Sqlite, Tool, ToolError};
use tokio::task::JoinSet;

type Result<T = ()> = std::result::Result<T, Box<dyn Error>>;

const IDLE: Duration = Duration::from_secs(20);
const SIGNALS: u32 = 20;
const AT_ONCE: usize = 500;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result {
    match &env::args().skip(1).collect::<Vec<_>>()[..] {
        [mode, file] if mode == "work" => {
            let _agent = builder(Path::new(file)).plugin(WorkerPlugin::new()).build().await?;
            println!("ready");
            std::future::pending().await
        }
        [sessions] => measure(sessions.parse()?).await,
        _ => Err("give the number of sessions, at least 20".into()),
    }
}

fn builder(file: &Path) -> AgentBuilder {
    let pay = |_: Value, mut flow: Flow| async move {
        flow.once("reserve", |_| async { Ok(()) }).await?;
        flow.signal::<()>("paid").await?;
        println!("went on");
        Ok::<_, ToolError>(())
    };
    keelwork::without_model().plugin(Sqlite::at(file)).tool(Tool::durable("pay", "Pay", pay))
}

async fn measure(sessions: u32) -> Result {
    let folder = tempfile::tempdir()?;
    let file = folder.path().join("sessions.db");
    let agent = builder(&file).build().await?;
    suspend(&agent, sessions).await?;

    let mut worker = Command::new(env::current_exe()?).arg("work").arg(&file).stdout(Stdio::piped()).spawn()?;
    let mut lines = BufReader::new(worker.stdout.take().ok_or("the worker has no output")?).lines();
    lines.next().ok_or("the worker did not start")??;
    thread::sleep(Duration::from_secs(2));
    let before = cpu_time(worker.id())?;
    thread::sleep(IDLE);
    let idle_ms = (cpu_time(worker.id())? - before).as_secs_f64() * 1000.0 / IDLE.as_secs_f64();
    let status = fs::read_to_string(format!("/proc/{}/status", worker.id()))?;
    let memory = status.lines().find_map(|line| line.strip_prefix("VmRSS:")).ok_or("there is no VmRSS")?.trim();

    let mut delays = Vec::new();
    for number in 0..SIGNALS {
        // The signals come at different points of the worker's poll.
        thread::sleep(Duration::from_millis(25) * number);
        let signal = Signal::new(Key::new("paid")?, Value::Null, "bank".into());
        let start = Instant::now();
        // The port only stores it. `Session::signal` would continue the call in this process.
        agent.steps().sessions().signal(SendSignal::new(SessionKey::new("ada", number.to_string())?, signal)).await?;
        lines.next().ok_or("the worker has stopped")??;
        delays.push(start.elapsed());
    }
    worker.kill()?;
    worker.wait()?;
    delays.sort();
    println!("{sessions} waiting: the idle worker takes {idle_ms:.2} ms of CPU a second and {memory}");
    println!(
        "a signal is acted on after {:.0?} (median) and {:.0?} at most",
        delays[delays.len() / 2],
        delays[delays.len() - 1]
    );
    Ok(())
}

async fn suspend(agent: &Agent, sessions: u32) -> Result {
    let mut calls = JoinSet::new();
    for number in 0..sessions {
        let agent = agent.clone();
        calls.spawn(async move { agent.session("ada", number.to_string()).await?.call("pay", json!({})).await });
        if calls.len() >= AT_ONCE
            && let Some(called) = calls.join_next().await
        {
            called??;
        }
    }
    calls.join_all().await.into_iter().try_for_each(|called| called.map(drop))?;
    Ok(())
}

/// Of all the process's threads.
fn cpu_time(process: u32) -> Result<Duration> {
    let mut total = Duration::ZERO;
    for thread in fs::read_dir(format!("/proc/{process}/task"))? {
        let counters = fs::read_to_string(thread?.path().join("schedstat"))?;
        total += Duration::from_nanos(counters.split(' ').next().unwrap_or_default().parse()?);
    }
    Ok(total)
}
