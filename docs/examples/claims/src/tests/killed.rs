//! Real processes, killed with SIGKILL: this test binary, started again on the test that is running.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use keelwork::{AgentBuilder, Unique};

use super::*;

const CHILD: &str = "CLAIMS_TEST_CHILD";
const CLAIMS: u32 = 3;

/// Pays each claim of `owner` in a session of its own, with a message in each wait, and prints each stored event.
#[tokio::main]
async fn child(store: AgentBuilder, owner: &str) -> Result<()> {
    let builder = store.configure("sessions", json!({ "lease_seconds": 1, "max_crashes": 100 }));
    let agent = builder.plugin(clerk()).tool(pay_claim(Bank("bank.txt".into()))).build().await?;
    for number in 1..=CLAIMS {
        let host = agent.session(owner, number.to_string()).await?;
        let mut events = host.subscribe();
        tokio::spawn(async move {
            while let Some(Ok(event)) = std::future::poll_fn(|context| events.as_mut().poll_next(context)).await {
                event.seq.inspect(|_| println!("stored: {}", event.kind()));
            }
        });
        let respond = async |wait: &Wait| {
            ask_for_news(&host, wait).await?;
            agree(&host, wait).await
        };
        play(&agent, &host, number, respond).await?;
        let was_reserved =
            Bank("bank.txt".into()).lines().unwrap().iter().any(|line| line.contains(&format!("claim {number} ")));
        assert!(was_told(&host, if was_reserved { "Paid." } else { "no such hold" }).await?);
    }
    Ok(())
}

/// Kills a child in the middle of each effect, and otherwise after a number of events that varies, until one finishes.
fn kill_until_done(store: impl FnOnce() -> AgentBuilder) {
    if let Ok(owner) = env::var(CHILD) {
        return child(store(), &owner).unwrap();
    }
    let folder = tempfile::tempdir().unwrap();
    let owner = Unique::random().to_string();
    let mut kills_in_mid_effect = 0;
    for round in 0_usize.. {
        assert!(round < 100, "the claims make no progress");
        let mut command = Command::new(env::current_exe().unwrap());
        command.args(["--exact", std::thread::current().name().unwrap(), "--nocapture"]).env(CHILD, &owner);
        let mut child = command.current_dir(folder.path()).stdout(Stdio::piped()).spawn().unwrap();
        let mut lines = BufReader::new(child.stdout.take().unwrap()).lines().map(Result::unwrap);
        let mut events_left = 5 + round * 5 % 12;
        let fatal = lines.find(|line| {
            events_left -= usize::from(line.contains("stored: "));
            events_left == 0 || line.contains("bank: ")
        });
        let Some(line) = fatal else {
            assert!(child.wait().unwrap().success());
            break;
        };
        child.kill().unwrap();
        child.wait().unwrap();
        kills_in_mid_effect += usize::from(line.contains("bank: "));
    }
    let bank = Bank(folder.path().join("bank.txt"));
    let deeds = deeds(&bank);
    assert!(deeds.chunks(2).all(|claim| claim == ["reserved", "notified"]), "{deeds:?}");
    for number in 1..=CLAIMS {
        assert!(bank.lines().unwrap().iter().filter(|line| line.contains(&format!("claim {number} "))).count() <= 1);
    }
    assert!(kills_in_mid_effect >= 2, "only {kills_in_mid_effect} kills met an effect");
}

#[test]
fn on_sqlite() {
    kill_until_done(|| keelwork::standard().plugin(Sqlite::at("claims.db")));
}

/// This needs `KEELWORK_TEST_POSTGRES_URL`, for a server that can be discarded.
mod postgres {
    use super::*;

    #[test]
    fn on_postgres() {
        let options = json!({ "url_env": "KEELWORK_TEST_POSTGRES_URL", "schema": "claims_example" });
        // Only processes die here, so the server need not sync its disk.
        let builder = keelwork::standard().configure("tools", json!({ "allow_unsynced": true }));
        kill_until_done(|| builder.plugin(Postgres::new()).configure("postgres", options));
    }
}
