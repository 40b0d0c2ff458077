//! The engine's caller: it submits requests and takes their answers.

use futures::future::try_join_all;

use crate::args::{ARGS, Task, flag};
use crate::{HTTP, Result};

/// Each answer of the scripted model in a cost run.
const ANSWER_BYTES: usize = 20 * "word ".len();

#[allow(async_fn_in_trait, reason = "its futures stay on one thread")]
pub trait Engine {
    /// Runs a whole turn, in the fewest calls that the engine allows, and gives its answer.
    async fn run(&self, id: &str, prompt: String) -> Result<String>;

    /// Returns once the engine has acknowledged the request.
    async fn submit(&self, id: &str, prompt: String) -> Result<()>;

    /// Waits for the answer to a request that this process or another submitted.
    async fn answer(&self, id: &str) -> Result<String>;
}

/// Does what `--task` says.
pub async fn drive(engine: &impl Engine) -> Result<()> {
    match ARGS.task {
        Task::Cost => return run_sessions(engine).await,
        Task::Start => {
            engine.submit(&ARGS.id, "Refund order 42.".into()).await?;
            report("accepted", "").await?;
        }
        Task::Resume => {}
    }
    report("answer", &engine.answer(&ARGS.id).await?).await
}

/// Tells the crash trial how far the program has come. It may be killed before this returns.
pub(crate) async fn report(point: &str, text: &str) -> Result<()> {
    HTTP.post(format!("{}/{point}", ARGS.url)).body(text.to_owned()).send().await?.error_for_status()?;
    Ok(())
}

async fn run_sessions(engine: &impl Engine) -> Result<()> {
    let (sessions, concurrency): (usize, usize) = (flag("--sessions"), flag("--concurrency"));
    let share = async |first: usize| -> Result<usize> {
        let mut text_bytes = 0;
        for session in (first..sessions).step_by(concurrency) {
            let answer = engine.run(&format!("{}-{session}", ARGS.id), format!("session {session} turn 0")).await?;
            if answer.len() != ANSWER_BYTES {
                return Err(format!("session {session} was answered with {answer:?}").into());
            }
            text_bytes += answer.len();
        }
        Ok(text_bytes)
    };
    let text_bytes: usize = try_join_all((0..concurrency).map(share)).await?.into_iter().sum();
    println!(r#"{{"text_bytes":{text_bytes}}}"#);
    Ok(())
}
