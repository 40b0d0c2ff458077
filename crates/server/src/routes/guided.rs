//! The caller's guided tasks.

use std::sync::Arc;

use axum::extract::{FromRequest, FromRequestParts, Request};
use axum::http::{Method, StatusCode, request::Parts};
use axum::{Json, response::IntoResponse, response::Response};
use keelwork_core::{Error, Result, Role};
use keelwork_guided::{GuidedPage, GuidedRef, GuidedTask, GuidedTasks, GuidedView};
use schemars::JsonSchema;
use serde::{Deserialize, de::DeserializeOwned};

use crate::extract::{InSession, Path, Query, Who, invalid, parse, require, unauthenticated};
use crate::{ActionKind, Caller, app::App, failure::HttpError, openapi::Operation};

const MAX_BODY_BYTES: usize = 2048;

pub(super) fn operations() -> Vec<Operation> {
    let control = |operation: Operation, summary| operation.summary(summary).body::<Expected>().json::<GuidedView>();
    vec![
        Operation::new("createGuidedTask", Method::POST, "/tasks", create)
            .action(ActionKind::CreateGuidedTask)
            .summary("Starts a guided task. Returns 409 if the caller already has an unfinished one.")
            .body::<NewGuidedTask>()
            .status(201)
            .json::<GuidedView>(),
        Operation::new("getCurrentGuidedTask", Method::GET, "/tasks/current", current)
            .action(ActionKind::ReadGuidedTask)
            .summary("Returns the caller's unfinished guided task, or 404 if there is none.")
            .json::<GuidedView>(),
        Operation::new("stopCurrentGuidedTask", Method::POST, "/tasks/current/pause", stop)
            .action(ActionKind::PauseGuidedTask)
            .summary("Pauses the caller's unfinished guided task without checking its revision or waiting for cleanup.")
            .body::<Stop>()
            .json::<GuidedView>(),
        Operation::new("getGuidedTask", Method::GET, "/tasks/{id}", show)
            .action(ActionKind::ReadGuidedTask)
            .summary("Returns a guided task's status.")
            .json::<GuidedView>(),
        Operation::new("readGuidedEvents", Method::GET, "/tasks/{id}/events", events)
            .action(ActionKind::ReadGuidedTask)
            .summary("Lists up to 128 of a guided task's events, one for each revision.")
            .query::<After>()
            .json::<GuidedPage>(),
        Operation::new("pauseGuidedTask", Method::POST, "/tasks/{id}/pause", pause)
            .action(ActionKind::PauseGuidedTask)
            .summary("Pauses a guided task, and waits for its cleanup.")
            .body::<Pause>()
            .json::<GuidedView>(),
        control(
            Operation::new("cancelGuidedTask", Method::POST, "/tasks/{id}/cancel", cancel)
                .action(ActionKind::CancelGuidedTask),
            "Cancels a guided task, and waits for its cleanup.",
        ),
        control(
            Operation::new("resumeGuidedTask", Method::POST, "/tasks/{id}/resume", resume)
                .action(ActionKind::ResumeGuidedTask),
            "Resumes a paused guided task, starting from a new observation.",
        ),
    ]
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct NewGuidedTask {
    /// What is to be done. The host decides what that allows.
    goal: String,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "ExpectedRevision")]
struct Expected {
    /// The revision that the client last saw. If the task is at a different revision, the response is 409.
    expected_revision: u64,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "GuidedPause")]
struct Pause {
    /// The revision that the client last saw. If the task is at a different revision, the response is 409.
    expected_revision: u64,
    /// The reason passed to the actuator's cleanup. The default is `pause`.
    #[serde(default)]
    reason: PauseReason,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "GuidedStop")]
struct Stop {
    /// The reason passed to the actuator's cleanup. The default is `pause`.
    #[serde(default)]
    reason: PauseReason,
}

/// Why a task is paused: `close` if its window is closing, and otherwise `pause`.
#[derive(Clone, Copy, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum PauseReason {
    #[default]
    Pause,
    Close,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct After {
    /// The last revision that the client has. Without it the page begins at revision 0, the task's creation.
    after: Option<u64>,
}

type Answer<T = Json<GuidedView>> = Result<T, Refusal>;

async fn create(visit: Visit, Small(body): Small<NewGuidedTask>) -> Answer<(StatusCode, Json<GuidedView>)> {
    visit.admit("start a guided task").await?;
    let created = visit.tasks.create(visit.rechecked((&visit.caller.owner).into()), body.goal).await;
    Ok((StatusCode::CREATED, visit.show(created).await?))
}

async fn current(visit: Visit) -> Answer {
    visit.show(visit.tasks.get(&visit.caller.owner).await).await
}

async fn show(visit: Visit, Path(path): Path<InSession>) -> Answer {
    visit.show(visit.tasks.get(visit.task(&path)?).await).await
}

async fn events(visit: Visit, Path(path): Path<InSession>, Query(query): Query<After>) -> Answer<Json<GuidedPage>> {
    let page = visit.tasks.events(visit.task(&path)?, query.after).await;
    visit.confirm().await?;
    Ok(Json(page?))
}

/// Whoever may see the task may stop it.
async fn stop(visit: Visit, Small(body): Small<Stop>) -> Answer {
    visit.confirm().await?;
    visit.show(visit.pause((&visit.caller.owner).into(), body.reason).await).await
}

async fn pause(visit: Visit, Path(path): Path<InSession>, Small(body): Small<Pause>) -> Answer {
    visit.confirm().await?;
    let target = visit.task(&path)?.at(body.expected_revision);
    visit.show_cleaned_up(visit.pause(target, body.reason).await).await
}

async fn cancel(visit: Visit, Path(path): Path<InSession>, Small(body): Small<Expected>) -> Answer {
    visit.admit("cancel a guided task").await?;
    visit.show_cleaned_up(visit.tasks.cancel(visit.task(&path)?.at(body.expected_revision)).await).await
}

async fn resume(visit: Visit, Path(path): Path<InSession>, Small(body): Small<Expected>) -> Answer {
    visit.admit("resume a guided task").await?;
    let target = visit.rechecked(visit.task(&path)?.at(body.expected_revision));
    visit.show(visit.tasks.resume(target).await).await
}

/// An authenticated request, with what it takes to authenticate it again after a wait.
#[derive(Clone)]
struct Visit {
    app: Arc<App>,
    tasks: GuidedTasks,
    request: Arc<Parts>,
    caller: Caller,
}

impl FromRequestParts<Arc<App>> for Visit {
    type Rejection = Refusal;

    async fn from_request_parts(request: &mut Parts, app: &Arc<App>) -> Answer<Self> {
        let caller = Who::sent(request, app).await?;
        let tasks = app.guided.clone().expect("these routes are mounted only with a runtime");
        Ok(Self { app: app.clone(), tasks, request: Arc::new(request.clone()), caller })
    }
}

impl Visit {
    /// Refuses unless the request still stands for the same caller.
    async fn confirm(&self) -> Result<()> {
        match self.app.auth.authenticate(&self.request).await? {
            Some(now) if (&now.owner, &now.principal) == (&self.caller.owner, &self.caller.principal) => Ok(()),
            _ => Err(unauthenticated()),
        }
    }

    async fn admit(&self, action: &str) -> Result<()> {
        self.confirm().await?;
        require(&self.caller, Role::User, action)
    }

    fn task(&self, path: &InSession) -> Result<GuidedRef> {
        Ok(GuidedRef::new(self.caller.owner.clone(), path.id.parse()?))
    }

    fn rechecked(&self, target: GuidedRef) -> GuidedRef {
        let visit = self.clone();
        target.rechecking(move || {
            let visit = visit.clone();
            async move { visit.confirm().await }
        })
    }

    async fn pause(&self, target: GuidedRef, reason: PauseReason) -> Result<GuidedTask> {
        match reason {
            PauseReason::Pause => self.tasks.pause(target).await,
            PauseReason::Close => self.tasks.close(target).await,
        }
    }

    async fn show(&self, task: Result<GuidedTask>) -> Answer {
        self.confirm().await?;
        Ok(Json((&task?).into()))
    }

    async fn show_cleaned_up(&self, task: Result<GuidedTask>) -> Answer {
        match task {
            Ok(task) => self.show(self.tasks.finish_cleanups(&self.caller.owner).await.map(|()| task)).await,
            refused => self.show(refused).await,
        }
    }
}

/// A JSON object of at most 2,048 bytes. No body is `{}`.
struct Small<T>(T);

impl<T: DeserializeOwned> FromRequest<Arc<App>> for Small<T> {
    type Rejection = Refusal;

    async fn from_request(request: Request, app: &Arc<App>) -> Answer<Self> {
        let bytes = tokio::time::timeout(app.limits.stall, axum::body::to_bytes(request.into_body(), MAX_BODY_BYTES));
        let Ok(Ok(bytes)) = bytes.await else {
            return Err(invalid(format!(
                "the body timed out, was cut off or is over {MAX_BODY_BYTES} bytes; send less"
            ))
            .into());
        };
        Ok(Self(parse(&bytes)?))
    }
}

/// A failure, with the statuses of these routes.
struct Refusal(Error);

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        Self(error)
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let Self(error) = self;
        match error.code().split_once('.').unwrap_or_default() {
            ("task", _) | ("auth", "required" | "forbidden") | ("request", "invalid") | ("session", "contended") => {
                HttpError::from(error).into_response()
            }
            ("store", _) => HttpError::from(error).respond(StatusCode::SERVICE_UNAVAILABLE),
            _ => {
                // An actuator's or a policy's own words may quote what it saw.
                tracing::error!(%error, "a request about a guided task failed");
                HttpError::from(Error::new(
                    "task.unexpected",
                    "the guided task request failed unexpectedly; see the server's log",
                ))
                .into_response()
            }
        }
    }
}
