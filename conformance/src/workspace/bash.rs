//! The promises of a [`Bash`].
//!
//! Implement [`Subject`], then call [`bash_tests!`](crate::bash_tests) in a test module. The commands need `cat`,
//! `env`, `head`, `mkfifo` and `sleep`. The capability `reaping` needs `setsid` too.

use std::{path::PathBuf, sync::Arc, time::Duration};

use keelwork_core::{CancelReason, Cancellation};
use keelwork_workspace::shell::{Bash, Command, Exit};

use crate::Checked;

/// A shell on an empty workspace that commands can write.
pub trait Subject: Send + Sync + 'static {
    /// The shell under test.
    fn bash(&self) -> Arc<dyn Bash>;

    /// The workspace's root as commands see it, with no links in it.
    fn root(&self) -> PathBuf;

    /// The value of one of the host's environment variables that is on no allowlist.
    fn withheld(&self) -> String;
}

kit! { $ bash_tests, workspace::bash::kit, dyn Subject;
    reports_the_status: "A command that fails is a result with its status, not an error.",
    merges_output_in_order: "Both streams arrive whole, as bytes, in the order of writing.",
    starts_afresh_in_the_root: "Files last from one command to the next; the folder and variables do not.",
    feeds_stdin: "A command gets all of its input and then the end, and need not read it.",
    withholds_the_environment: "A variable that is not allowed does not reach a command.",
    streams_output: "Output arrives while the command runs.",
    does_not_start_once_cancelled: "A command whose signal has fired does nothing.",
    ends_background_jobs: "The call returns when the command does, and what it left running is killed.",
    ends_on_timeout: "When its time is up a command is killed, even if it ignores polite signals.",
    ends_on_cancel: "When its signal fires a command is killed.",
    ends_on_drop: "When its future is dropped a command is killed.",
    ends_other_sessions needs reaping: "A process that has left the command's session is killed too.",
}

/// How long a killed process may take to be gone.
const PATIENCE: Duration = Duration::from_secs(5);

/// Every process that is started after this holds the pipe `alive` open.
const HOLD: &str = "trap '' TERM INT HUP; mkfifo alive; exec 9<>alive;";

async fn run(subject: &dyn Subject, command: Command) -> Checked<(Exit, Vec<u8>)> {
    let mut printed = Vec::new();
    let exit = subject.bash().run(command, &mut |bytes: &[u8]| printed.extend_from_slice(bytes)).await?;
    Ok((exit, printed))
}

async fn output_of(subject: &dyn Subject, script: &str) -> Checked<String> {
    let (exit, printed) = run(subject, Command::new(script)).await?;
    let printed = String::from_utf8_lossy(&printed).into_owned();
    ensure_eq!(exit, Exit::Code(0), "the exit of `{script}`, which printed {printed:?},");
    Ok(printed)
}

/// A pipe reaches its end only when no process holds it.
async fn nothing_is_left(subject: &dyn Subject) -> Checked {
    let probe = output_of(subject, "test -p alive && exec 8<>alive 7<alive 8>&- && cat <&7");
    let ended = tokio::time::timeout(PATIENCE, probe).await;
    ensure!(ended.is_ok(), "a process was still alive {PATIENCE:?} after the call");
    ended?.map(drop)
}

async fn reports_the_status(subject: &dyn Subject) -> Checked {
    for (script, code) in [("true", 0), ("exit 3", 3), ("no-such-program", 127), ("kill -KILL $$", 137)] {
        ensure_eq!(run(subject, Command::new(script)).await?.0, Exit::Code(code), "the exit of `{script}`");
    }
    Ok(())
}

async fn merges_output_in_order(subject: &dyn Subject) -> Checked {
    let script = r"printf '\0a'; printf b >&2; printf '\377'; head -c 300000 /dev/zero; printf end >&2";
    let (_, printed) = run(subject, Command::new(script)).await?;
    let expected = [&b"\0ab\xff"[..], &[0; 300_000], b"end"].concat();
    ensure!(printed == expected, "{} bytes came, starting {:?}", printed.len(), &printed[..printed.len().min(8)]);
    Ok(())
}

async fn starts_afresh_in_the_root(subject: &dyn Subject) -> Checked {
    output_of(subject, "echo kept >file; export LEFT=over; cd /").await?;
    let seen = output_of(subject, "pwd -P; cat file; echo \"${LEFT-unset}\"").await?;
    ensure_eq!(seen, format!("{}\nkept\nunset\n", subject.root().display()), "what the next command saw");
    Ok(())
}

async fn feeds_stdin(subject: &dyn Subject) -> Checked {
    let input: Vec<u8> = (0..=255).cycle().take(1 << 20).collect();
    for (script, expected) in [("cat", &input[..]), ("true", b"")] {
        let mut command = Command::new(script);
        command.stdin = input.clone().into();
        let (exit, printed) = run(subject, command).await?;
        ensure!(exit == Exit::Code(0) && printed == expected, "`{script}` gave {exit:?} and {} bytes", printed.len());
    }
    ensure_eq!(output_of(subject, "cat").await?, "", "the input of a command that was given none");
    Ok(())
}

async fn withholds_the_environment(subject: &dyn Subject) -> Checked {
    let variables = output_of(subject, "env").await?;
    ensure!(variables.contains("PATH="), "the command has no PATH");
    ensure!(!variables.contains(&subject.withheld()), "the withheld variable reached the command");
    Ok(())
}

/// Runs `script` and fires `signal` at its first output.
async fn signal_on_output(subject: &dyn Subject, command: Command, signal: &Cancellation) -> Checked<Exit> {
    Ok(subject.bash().run(command, &mut |_: &[u8]| signal.cancel(CancelReason::Requested)).await?)
}

async fn streams_output(subject: &dyn Subject) -> Checked {
    let (printed, mut command) =
        (Cancellation::new(), Command::new("echo started; until [ -e go ]; do sleep 0.05; done"));
    command.timeout = PATIENCE;
    let release = async {
        printed.cancelled().await;
        output_of(subject, ": >go").await
    };
    let (exit, released) = tokio::join!(signal_on_output(subject, command, &printed), release);
    ensure_eq!(exit?, Exit::Code(0), "the exit of a command that waits for its output to be seen");
    released.map(drop)
}

async fn does_not_start_once_cancelled(subject: &dyn Subject) -> Checked {
    let command = Command::new(": >ran");
    command.cancellation.cancel(CancelReason::Requested);
    ensure_eq!(run(subject, command).await?.0, Exit::Cancelled, "the exit");
    output_of(subject, "test ! -e ran").await.map(drop)
}

async fn leaves(subject: &dyn Subject, jobs: &str) -> Checked {
    let mut command = Command::new(format!("{HOLD} {jobs}"));
    command.timeout = PATIENCE;
    ensure_eq!(run(subject, command).await?.0, Exit::Code(0), "the exit");
    nothing_is_left(subject).await
}

async fn ends_background_jobs(subject: &dyn Subject) -> Checked {
    leaves(subject, "sleep 15 & (sleep 15 >/dev/null 2>&1 &)").await
}

async fn ends_other_sessions(subject: &dyn Subject) -> Checked {
    leaves(subject, "mkfifo left; setsid bash -c 'echo >left; sleep 15 & sleep 15' >/dev/null 2>&1 & read <left").await
}

async fn ends_on_timeout(subject: &dyn Subject) -> Checked {
    let mut command = Command::new(format!("{HOLD} echo started; sleep 15 & sleep 15"));
    command.timeout = Duration::from_secs(2);
    ensure_eq!(run(subject, command).await?, (Exit::TimedOut, b"started\n".to_vec()), "the exit and the output");
    nothing_is_left(subject).await
}

async fn ends_on_cancel(subject: &dyn Subject) -> Checked {
    let command = Command::new(format!("{HOLD} sleep 15 & echo started; sleep 15"));
    let signal = command.cancellation.clone();
    ensure_eq!(signal_on_output(subject, command, &signal).await?, Exit::Cancelled, "the exit");
    nothing_is_left(subject).await
}

async fn ends_on_drop(subject: &dyn Subject) -> Checked {
    let (command, printed) = (Command::new(format!("{HOLD} sleep 15 & echo started; sleep 15")), Cancellation::new());
    let returned = printed.guard(signal_on_output(subject, command, &printed)).await;
    ensure!(returned.is_err(), "the call returned {returned:?} before it could be dropped");
    nothing_is_left(subject).await
}
