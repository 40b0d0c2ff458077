//! What a [`TaskRunner`] promises.

use std::sync::Arc;

use keelwork_core::event::TurnStatus;
use keelwork_core::sessions::{Begin, NewTurn, Sessions, Start};
use keelwork_core::{CancelReason, Cancellation, Key, Principal, Result, Role, SessionId, SessionKey};
use keelwork_core::{state::TurnState, turn::TurnRunner};
use keelwork_tasks::{Job, TaskRunner};

use crate::turns::whole_turn::{Setup, Started};
use crate::{Checked, Failure, ScriptedModel, Step};

type Subject = dyn super::Subject<dyn TaskRunner>;

kit! { $ task_runner_tests, tasks::runner::kit, dyn super::Subject<dyn TaskRunner>;
    turn_has_ended_on_return: "When a job returns, its turn's ending is stored.",
    authority_is_passed_on: "The turn has the job's principal, grants, settings and untrusted mark.",
    repeated_job_runs_once: "A job that is given twice is one turn.",
    error_keeps_its_code: "An error of the agent's reaches the caller with its code.",
    jobs_run_side_by_side: "One job does not wait for another.",
}

struct Bench {
    runner: Arc<dyn TaskRunner>,
    local: Arc<dyn TurnRunner>,
    sessions: Arc<dyn Sessions>,
}

impl Bench {
    async fn new(subject: &Subject, model: &ScriptedModel) -> Checked<Self> {
        let (runner, Started { turns: local, sessions }) = subject.start(Setup::new(model, Vec::new())).await?;
        Ok(Self { runner, local, sessions })
    }

    async fn run(&self, session: &str, start: impl Into<Start>) -> Result<()> {
        let session = SessionKey::new("owner", session)?;
        self.sessions.open(session.clone().into()).await?;
        self.runner
            .run(Job::new("task", SessionId::new("parent")?, Begin::new(session, start), self.local.clone()))
            .await
    }

    async fn last_turn(&self, session: &str) -> Checked<TurnState> {
        let state = self.sessions.state(&SessionKey::new("owner", session)?).await?;
        state.last_turn().cloned().ok_or_else(|| Failure::new("the job returned, and its session has no turn"))
    }
}

fn asking(prompt: &str) -> Result<NewTurn> {
    let mut turn = NewTurn::message(prompt);
    turn.key = Some(Key::new("task")?);
    Ok(turn)
}

async fn turn_has_ended_on_return(subject: &Subject) -> Checked {
    let bench = Bench::new(subject, &ScriptedModel::new([Step::text("done")])).await?;
    bench.run("a", asking("go")?).await?;
    ensure_eq!(bench.last_turn("a").await?.status(), Some(TurnStatus::Completed), "the turn's status");
    bench.run("a", Start::Due).await?;
    Ok(())
}

async fn authority_is_passed_on(subject: &Subject) -> Checked {
    let (bench, mut turn) = (Bench::new(subject, &ScriptedModel::new([Step::text("done")])).await?, asking("go")?);
    (turn.principal, turn.grants) = (Some(Principal::new("guest", Role::Guest)), ["one".into()].into());
    (turn.only_own_grants, turn.untrusted, turn.settings.max_steps) = (true, true, Some(7));
    bench.run("a", turn.clone()).await?;
    let started = bench.last_turn("a").await?.started;
    ensure_eq!((Some(&started.principal), &started.grants), (turn.principal.as_ref(), &turn.grants), "the authority");
    ensure_eq!(started.settings, turn.settings, "the settings");
    ensure!(bench.sessions.state(&SessionKey::new("owner", "a")?).await?.holds_untrusted(), "the mark was lost");
    Ok(())
}

async fn repeated_job_runs_once(subject: &Subject) -> Checked {
    let model = ScriptedModel::new([Step::text("first"), Step::text("second")]);
    let bench = Bench::new(subject, &model).await?;
    bench.run("a", asking("go")?).await?;
    bench.run("a", asking("go")?).await?;
    ensure_eq!(model.requests().len(), 1, "the number of requests");
    Ok(())
}

async fn error_keeps_its_code(subject: &Subject) -> Checked {
    let bench = Bench::new(subject, &ScriptedModel::new([])).await?;
    let error = bench.run("a", asking(" ")?).await.err();
    ensure_eq!(error.as_ref().map(|error| error.code()), Some("input.empty"), "the error of an empty message");
    Ok(())
}

async fn jobs_run_side_by_side(subject: &Subject) -> Checked {
    let release = Cancellation::new();
    let model = ScriptedModel::new([Step::text("slow").after(release.clone()), Step::text("quick")]);
    let (bench, first, second) = (Bench::new(subject, &model).await?, asking("go")?, asking("go")?);
    let overtake = async {
        model.wait_for_requests(1).await;
        bench.run("b", second).await.map(|()| release.cancel(CancelReason::Requested))
    };
    tokio::try_join!(bench.run("a", first), overtake)?;
    Ok(())
}
