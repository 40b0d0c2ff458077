//! The crash explorer breaks each story at every write, read, step and reply.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use keelwork::{Timestamp, sessions::MemoryLog};
use keelwork_conformance::Checked;
use keelwork_conformance::explorer::{Explorer, Process};
use tempfile::TempDir;

use super::*;

/// What outlives a crash.
struct World {
    folder: TempDir,
    /// The bank was told that its webhook had arrived.
    is_confirmed: AtomicBool,
}

impl Default for World {
    fn default() -> Self {
        Self { folder: TempDir::new().unwrap(), is_confirmed: AtomicBool::new(false) }
    }
}

pub(super) fn bank(process: &Process) -> Bank {
    Bank(process.world::<World>().folder.path().join("bank.txt"))
}

fn explorer() -> Explorer {
    Explorer::new(|_| async { Ok(MemoryLog::new()) }).patience(3 * THREE_DAYS)
}

fn explore<F: Future<Output = Checked> + 'static>(
    explorer: Explorer,
    story: impl Fn(Process) -> F + Send + Sync + 'static,
) {
    let exploration = explorer.run(story).unwrap();
    exploration.assert_clean();
    println!("{} points", exploration.points().len());
}

async fn start(process: &Process, tool: Tool) -> Result<(Agent, Session)> {
    let builder = keelwork::standard().provide("store", process.log()).provide("model", process.model(clerk()));
    let agent = builder.tool(process.tool(tool)).build().await?;
    let host = agent.session("customer-1", "claims").await?;
    process.monitor().subscribe(host.key(), host.subscribe());
    Ok((agent, host))
}

/// Either the claim was paid once, or the reservation never reached the bank. The model knows which.
pub(super) async fn assert_paid_at_most_once(process: &Process, host: &Session) -> Checked {
    let deeds = deeds(&bank(process));
    assert!(deeds == ["reserved", "notified"] || deeds.is_empty(), "{deeds:?}");
    assert!(was_told(host, if deeds.is_empty() { "no such hold" } else { "Paid." }).await?);
    Ok(())
}

#[test]
fn payout() {
    explore(explorer(), |process| async move {
        let (agent, host) = start(&process, pay_claim(bank(&process))).await?;
        play(&agent, &host, 7, async |wait| agree(&host, wait).await).await?;
        assert_paid_at_most_once(&process, &host).await
    });
}

#[test]
fn message_during_each_wait() {
    for first_asked_during in ["approval", "signal"] {
        explore(explorer(), move |process| async move {
            let (agent, host) = start(&process, pay_claim(bank(&process))).await?;
            let respond = async |wait: &Wait| {
                if first_asked_during == "approval" || wait.kind.name() == "signal" {
                    ask_for_news(&host, wait).await?;
                }
                agree(&host, wait).await
            };
            play(&agent, &host, 7, respond).await?;
            assert_paid_at_most_once(&process, &host).await
        });
    }
}

#[test]
fn timeout_racing_its_answer() {
    for head_start in [Duration::ZERO, Duration::from_millis(1)] {
        explore(explorer(), move |process| async move {
            let (agent, host) = start(&process, pay_claim(bank(&process))).await?;
            let world = process.world::<World>();
            let respond = async |wait: &Wait| {
                let Some(deadline) = wait.expires_at.filter(|_| wait.kind.name() == "signal") else {
                    return agree(&host, wait).await;
                };
                let now: Timestamp = process.log().head(host.key()).await?.unwrap().now;
                tokio::time::sleep(deadline.since(now).saturating_sub(head_start)).await;
                let worker = async {
                    tokio::time::sleep(head_start).await;
                    agent.run(Begin::new(host.key().clone(), Start::Due)).await
                };
                let (webhook, timed_out) = tokio::join!(agree(&host, wait), worker);
                match webhook {
                    Ok(()) => world.is_confirmed.store(true, SeqCst),
                    Err(error) if error.code() == "wait.expired" => {}
                    Err(error) => return Err(error),
                }
                timed_out.map(drop)
            };
            play(&agent, &host, 7, respond).await?;
            let deeds = deeds(&bank(&process));
            if world.is_confirmed.load(SeqCst) || deeds != ["reserved", "released"] {
                return assert_paid_at_most_once(&process, &host).await;
            }
            assert!(was_told(&host, "the hold is released").await?);
            Ok(())
        });
    }
}

#[test]
fn fork_during_each_wait() {
    explore(explorer(), |process| async move {
        let (agent, host) = start(&process, pay_claim(bank(&process))).await?;
        let respond = async |wait: &Wait| {
            let fork = match host.fork(wait.kind.name()).await {
                Err(error) if error.code() == "session.exists" => agent.session("customer-1", wait.kind.name()).await?,
                forked => forked?,
            };
            let again = customer(&fork).turn("Pay claim 7").key("again").await?;
            assert_eq!((again.unknown.len(), again.approvals[0].repeats.len()), (1, 1), "{again:?}");
            agree(&host, wait).await
        };
        play(&agent, &host, 7, respond).await?;
        assert_paid_at_most_once(&process, &host).await
    });
}

#[test]
fn step_renamed_between_runs() {
    for says_formerly in [true, false] {
        explore(explorer(), move |process| async move {
            let bank = bank(&process);
            let renamed = Tool::durable("pay_claim", "Pay a claim", {
                let bank = bank.clone();
                move |claim: Claim, mut flow: Flow| {
                    let bank = bank.clone();
                    async move {
                        let hold =
                            flow.once("hold", |key| bank.reserve(&claim, key)).reconcile(|key| bank.find_hold(key));
                        if says_formerly { hold.formerly("reserve").await } else { hold.await }
                    }
                }
            });
            let tool =
                if process.is_restart() { renamed.needs_approval_by(Role::Admin) } else { pay_claim(bank.clone()) };
            let (agent, host) = start(&process, tool).await?;
            let respond = async |wait: &Wait| match (&wait.kind, wait.name.as_deref()) {
                (WaitKind::Approval { .. }, Some("hold")) if !says_formerly => {
                    adjuster(&host).deny(wait.wait.as_str()).await.map(drop)
                }
                _ => agree(&host, wait).await,
            };
            play(&agent, &host, 7, respond).await?;
            assert!(deeds(&bank).iter().filter(|deed| *deed == "reserved").count() <= 1);
            Ok(())
        });
    }
}

#[test]
fn tool_renamed_between_runs_with_formerly() {
    explore(explorer().rename("pay_claim", "pay_out"), |process| async move {
        let (agent, host) = start(&process, pay_claim(bank(&process)).formerly("pay_claim")).await?;
        let respond = async |wait: &Wait| {
            ask_for_news(&host, wait).await?;
            agree(&host, wait).await
        };
        play(&agent, &host, 7, respond).await?;
        assert_paid_at_most_once(&process, &host).await
    });
}

#[test]
fn tool_renamed_between_runs_without_formerly_loses_no_call() {
    explore(explorer().rename("pay_claim", "pay_out"), |process| async move {
        let (agent, host) = start(&process, pay_claim(bank(&process))).await?;
        let played = play(&agent, &host, 7, async |wait| agree(&host, wait).await).await;
        if !played.as_ref().is_err_and(|error| error.code() == "tool.missing") {
            played?;
            assert!(deeds(&bank(&process)).len() <= 2);
            return Ok(());
        }
        // The next deploy says what the tool was called, and the call goes on.
        let builder = keelwork::standard().provide("store", process.log()).provide("model", process.model(clerk()));
        let agent = builder.tool(process.tool(pay_claim(bank(&process)).formerly("pay_claim"))).build().await?;
        let host = agent.session("customer-1", "claims").await?;
        play(&agent, &host, 7, async |wait| agree(&host, wait).await).await?;
        assert_paid_at_most_once(&process, &host).await
    });
}
