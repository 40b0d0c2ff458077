//! Shells with one flaw each.

use std::{sync::Arc, time::Duration};

use keelwork_conformance::workspace::bash::{Subject, kit};
use keelwork_core::{CancelReason, Cancellation, Result, async_trait};
use keelwork_workspace::shell::{Bash, Command, Exit, LocalBash, Output};

use crate::backends::Shell;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Flaw {
    LosesTheStatus,
    DropsStderr,
    StartsElsewhere,
    DropsStdin,
    PassesEverything,
    GathersOutput,
    StartsAnyway,
    /// It returns at the right moment, and leaves the command's processes running.
    KillsNothing,
}

struct Broken {
    sound: LocalBash,
    flaw: Flaw,
    /// Ends what was left running, once the test is over.
    over: Cancellation,
}

impl Broken {
    /// The command goes on under a sound shell of its own, which is kept from ending.
    async fn abandon(&self, command: Command, output: &mut dyn Output) -> Result<Exit> {
        let (sender, mut chunks) = tokio::sync::mpsc::unbounded_channel();
        let mut kept = Command::new(format!("({}\n) && printf '\\1'; sleep 20", command.script));
        kept.cancellation = self.over.clone();
        let sound = self.sound.clone();
        tokio::spawn(async move { sound.run(kept, &mut |bytes: &[u8]| drop(sender.send(bytes.to_vec()))).await });
        let relay = async {
            while let Some(chunk) = chunks.recv().await.filter(|chunk| !chunk.contains(&1)) {
                output.write(&chunk);
            }
        };
        match command.cancellation.guard(tokio::time::timeout(command.timeout, relay)).await {
            Ok(Ok(())) => Ok(Exit::Code(0)),
            Ok(Err(_)) => Ok(Exit::TimedOut),
            Err(_) => Ok(Exit::Cancelled),
        }
    }
}

#[async_trait]
impl Bash for Broken {
    async fn run(&self, mut command: Command, output: &mut dyn Output) -> Result<Exit> {
        match self.flaw {
            Flaw::LosesTheStatus => return self.sound.run(command, output).await.map(|_| Exit::Code(0)),
            Flaw::DropsStderr => command.script.insert_str(0, "exec 2>/dev/null; "),
            Flaw::StartsElsewhere => command.script.insert_str(0, "mkdir -p sub; cd sub; "),
            Flaw::DropsStdin => command.stdin.clear(),
            Flaw::PassesEverything => {}
            Flaw::GathersOutput => {
                let mut all = Vec::new();
                command.timeout = command.timeout.min(Duration::from_secs(3));
                let exit = self.sound.run(command, &mut |bytes: &[u8]| all.extend_from_slice(bytes)).await;
                output.write(&all);
                return exit;
            }
            Flaw::StartsAnyway if command.cancellation.is_cancelled() => {
                return self.sound.run(Command::new(command.script), output).await.map(|_| Exit::Cancelled);
            }
            Flaw::StartsAnyway => {}
            Flaw::KillsNothing => return self.abandon(command, output).await,
        }
        self.sound.run(command, output).await
    }
}

impl Drop for Broken {
    fn drop(&mut self) {
        self.over.cancel(CancelReason::Shutdown);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn each_check_catches_its_flaw() {
    let cases = [
        (Flaw::LosesTheStatus, "reports_the_status", "the exit of `exit 3`"),
        (Flaw::DropsStderr, "merges_output_in_order", "300003 bytes came"),
        (Flaw::StartsElsewhere, "starts_afresh_in_the_root", "what the next command saw"),
        (Flaw::DropsStdin, "feeds_stdin", "`cat` gave"),
        (Flaw::PassesEverything, "withholds_the_environment", "withheld variable reached"),
        (Flaw::GathersOutput, "streams_output", "is TimedOut"),
        (Flaw::StartsAnyway, "does_not_start_once_cancelled", "test ! -e ran"),
        (Flaw::KillsNothing, "ends_background_jobs", "still alive"),
        (Flaw::KillsNothing, "ends_on_timeout", "still alive"),
        (Flaw::KillsNothing, "ends_on_cancel", "still alive"),
        (Flaw::KillsNothing, "ends_on_drop", "still alive"),
        (Flaw::KillsNothing, "ends_other_sessions", "still alive"),
    ];
    let subject = |flaw| -> Arc<dyn Subject> {
        Arc::new(Shell::new(|workspace| {
            let workspace = workspace.clone().pass_env(if flaw == Flaw::PassesEverything { "*" } else { "UNSET" });
            Broken { sound: LocalBash::new(&workspace), flaw, over: Cancellation::new() }
        }))
    };
    kit().assert_covered_by(&cases);
    kit().assert_catches(subject, &cases).await;
}
