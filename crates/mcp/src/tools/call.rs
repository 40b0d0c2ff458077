//! One call: never sent again once its server may have acted on it, and honest about whether it was sent.

use std::collections::BTreeMap;
use std::{sync::Arc, sync::Weak, time::Duration};

use keelwork_core::tool::{Question, ToolContext, ToolError, ToolOutput};
use keelwork_core::{Digest, Unique};
use rmcp::{ServiceError, model::JsonObject};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};

use super::request::{Request, Response};
use super::{content, form::Form, parked, resources::Method, sign_in};
use crate::{link::Link, wire};

const MAX_ERROR_BYTES: usize = 4096;
/// How long a result waits for a list that changed during its call, so that the next step has the new tools.
const LIST_WAIT: Duration = Duration::from_secs(2);
const MAX_ROUNDS: u32 = 10;
/// The pause before a request is sent again to a server that wanted no input, times the number of the round.
const ROUND_PAUSE: Duration = Duration::from_millis(50);
/// The error with which a server of revision 2025-11-25 says that the user must first visit some pages.
const PAGES_REQUIRED: i32 = -32042;

/// A tool as it was when it was offered.
pub(super) struct Target {
    pub(super) link: Weak<Link>,
    pub(super) name: String,
    pub(super) hash: Digest,
    pub(super) method: Method,
}

/// Why a call waits. The journal keeps it with the question.
#[derive(Serialize, Deserialize)]
#[serde(tag = "for", rename_all = "snake_case")]
enum Waiting {
    /// For the first of the round's open forms.
    Input(Round),
    SignIn(Round),
    /// For a form of a request that this process holds open.
    Elicitation {
        ticket: Unique,
    },
}

/// What goes with one sending of a request, after its server has said that it needs more.
#[derive(Default, Serialize, Deserialize)]
struct Round {
    number: u32,
    request_state: Option<String>,
    open_forms: BTreeMap<String, Value>,
    responses: BTreeMap<String, Value>,
}

struct Call<'a> {
    target: &'a Target,
    link: &'a Link,
    arguments: JsonObject,
    context: &'a ToolContext,
}

impl Target {
    pub(super) async fn call(
        self: Arc<Self>,
        arguments: JsonObject,
        context: ToolContext,
    ) -> Result<ToolOutput, ToolError> {
        let link = self.link.upgrade().ok_or_else(|| ToolError::failed("the MCP client has been shut down"))?;
        let result = Call { target: &self, link: &link, arguments, context: &context }.result().await?;
        let _ = context.cancellation().guard(timeout(LIST_WAIT, link.current())).await;
        tokio::task::spawn_blocking(move || content::output(self.method.result(result))).await?
    }
}

impl Call<'_> {
    async fn result(&self) -> Result<Value, ToolError> {
        let (mut round, mut held) = self.resume().await?;
        loop {
            let request = match held.take() {
                Some(request) => request,
                None => self.send(&mut round).await?,
            };
            round = match self.answer(request).await? {
                Ok(result) if result["resultType"] == "input_required" => {
                    self.round_for_input(round.number, &result)?
                }
                Ok(result) => return Ok(result),
                Err(ServiceError::McpError(error)) if error.code.0 == PAGES_REQUIRED => {
                    let pages = error.data.iter().filter_map(|data| data["elicitations"].as_array()).flatten();
                    let open_forms = pages.enumerate().map(|(place, page)| (place.to_string(), page.clone())).collect();
                    Round { number: round.number + 1, open_forms, ..Round::default() }
                }
                Err(error) if self.link.awaits_owner() && wire::needs_sign_in(&error) => {
                    return Err(ask(sign_in::begin(self.link).await?, Waiting::SignIn(round)));
                }
                Err(error) => return Err(self.failure(&error)),
            };
            if round.number > MAX_ROUNDS {
                return Err(self.not_taken(format!("it still wanted more input after {MAX_ROUNDS} rounds")));
            }
            if round.open_forms.is_empty() {
                sleep(ROUND_PAUSE * round.number).await;
            }
        }
    }

    /// Uses the answer that the call has waited for, if any. Also gives the request that the server has held open for it.
    async fn resume(&self) -> Result<(Round, Option<Request>), ToolError> {
        let Some(answered) = self.context.answered() else { return Ok(Default::default()) };
        let answer = answered.value.as_deref();
        match Waiting::deserialize(&*answered.state)? {
            Waiting::Input(_) if answer.is_none() => Err(self.not_taken("the user did not answer its question")),
            Waiting::Input(mut round) => {
                let answered = round.open_forms.pop_first();
                round.responses.extend(answered.map(|(key, form)| (key, Form(&form).result(answer))));
                Ok((round, None))
            }
            Waiting::SignIn(round) => sign_in::finish(self.link, answer).await.map(|()| (round, None)),
            Waiting::Elicitation { ticket } => {
                let gone = "the server asked its question over a connection that has closed, or is another process's";
                let (request, elicitation) = self.link.parked.take(ticket).ok_or_else(|| ToolError::unknown(gone))?;
                // A server that has stopped waiting says so in its result.
                let _ = elicitation.reply.send(Form(&elicitation.params).result(answer));
                Ok((Round::default(), Some(request)))
            }
        }
    }

    /// Sends the request, unless the user must first answer a form or sign in.
    async fn send(&self, round: &mut Round) -> Result<Request, ToolError> {
        if let Some(form) = round.open_forms.values().next() {
            let question = Form(form).question(self.link).map_err(|cause| self.not_taken(cause))?;
            return Err(ask(question, Waiting::Input(std::mem::take(round))));
        }
        if self.link.awaits_owner() && !self.link.is_up() {
            return Err(ask(sign_in::begin(self.link).await?, Waiting::SignIn(std::mem::take(round))));
        }
        let sending = async {
            let (peer, heard, catalog) = self.link.connected().await?;
            let listed = catalog.statuses.get(&self.target.name).ok_or("it no longer has this tool")?;
            if listed.hash != self.target.hash {
                return Err(listed.withheld.clone().unwrap_or_else(|| "the tool has changed; read it again".into()));
            }
            let (method, mut params) = self.target.method.request(&self.target.name, self.arguments.clone());
            if let Some(state) = &round.request_state {
                params["requestState"] = state.as_str().into();
            }
            if !round.responses.is_empty() {
                params["inputResponses"] = json!(round.responses);
            }
            Request::send(&peer, &heard, (method, params), self.context).await
        };
        let sent = self.context.cancellation().guard(sending).await.unwrap_or_else(|_| Err("it is not ready".into()));
        sent.map_err(|cause| {
            ToolError::failed(format!("the call was not sent to {:?}: {}", self.link.name, self.clean(cause)))
        })
    }

    /// The server's answer. If it asks for input first, the request is parked and the call waits.
    async fn answer(&self, mut request: Request) -> Result<Result<Value, ServiceError>, ToolError> {
        loop {
            let Ok(response) = self.context.cancellation().guard(request.response(self.link, self.context)).await
            else {
                self.link.doubt.notify_one();
                let cause = "the call timed out or was cancelled, and the server was told to stop";
                return Err(ToolError::unknown(format!("{:?} did not answer: {cause}", self.link.name)));
            };
            let elicitation = match response {
                Response::Answered(answer) => return Ok(answer.map(|result| json!(result))),
                Response::Asked(elicitation) => elicitation,
            };
            let question = Form(&elicitation.params).question(self.link).ok();
            let Some(mut question) = question.filter(|_| !self.link.parked.is_full()) else { continue };
            question.has_begun = true;
            question.within = Some(parked::PATIENCE);
            return Err(ask(question, Waiting::Elicitation { ticket: self.link.parked.park(request, elicitation) }));
        }
    }

    fn round_for_input(&self, last: u32, result: &Value) -> Result<Round, ToolError> {
        let mut open_forms = BTreeMap::new();
        for (key, request) in result["inputRequests"].as_object().into_iter().flatten() {
            if request["method"] != "elicitation/create" {
                return Err(self.not_taken(format!("it needs {}, which is not supported", request["method"])));
            }
            open_forms.insert(key.clone(), request["params"].clone());
        }
        let request_state = result["requestState"].as_str().map(str::to_owned);
        Ok(Round { number: last + 1, request_state, open_forms, responses: BTreeMap::new() })
    }

    fn failure(&self, error: &ServiceError) -> ToolError {
        self.link.doubt.notify_one();
        let cause = wire::explain(error);
        if wire::was_not_taken(error) {
            return self.not_taken(cause);
        }
        ToolError::unknown(format!("{:?} gave no result: {}", self.link.name, self.clean(cause)))
    }

    fn not_taken(&self, cause: impl Into<String>) -> ToolError {
        ToolError::failed(format!("{:?} did not take the call: {}", self.link.name, self.clean(cause.into())))
    }

    fn clean(&self, cause: String) -> String {
        self.link.clean(self.context.redact(cause), MAX_ERROR_BYTES)
    }
}

fn ask(mut question: Question, waiting: Waiting) -> ToolError {
    question.state = json!(waiting);
    ToolError::ask(question)
}
