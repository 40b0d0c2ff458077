//! Whether a reply with no calls completes its turn.

use std::sync::Arc;

use keelwork_core::event::{AcceptedOutput, Custom};
use keelwork_core::hook::{self, Checked, Completion, CompletionRequest, Done, OutputCheck, OutputRequest};
use keelwork_core::message::{AssistantMessage, Finish, Parts};
use keelwork_core::turn::{Ending, Turn};
use keelwork_core::{Error, Result};
use keelwork_support::{reply::without_reasoning, schema::Validator};

use crate::decide::say;
use crate::output::Output;
use crate::tally::{Tally, note};
use crate::{Loop, markup};

/// Why a reply is not the turn's answer.
enum Flaw {
    Empty,
    CallAsText,
    /// It does not fit the output schema, for this reason.
    Mismatch(String),
    /// An output check rejected it, for this reason.
    Rejected(String),
    /// A completion hook wants more, in these words.
    Unfinished(String),
}

impl Flaw {
    /// The source and the text of the note that asks the model for another reply.
    fn correction(self) -> (&'static str, String) {
        match self {
            Self::Empty => {
                (note::NO_ANSWER, "Your reply was empty. Go on with the request, or give your answer.".into())
            }
            Self::CallAsText => {
                let text = "Your reply has a tool call written as text, so nothing ran. Make a real tool call, or \
                            answer without one. To only show a call, put it in a code block after a sentence.";
                (note::NO_ANSWER, text.into())
            }
            Self::Mismatch(cause) => {
                let text =
                    format!("That reply does not fit the schema: {cause}. Reply again with only the corrected JSON.");
                (note::MISMATCH, text)
            }
            Self::Rejected(cause) => {
                (note::REJECTED, format!("That reply was rejected: {cause}. Reply again with only the corrected JSON."))
            }
            Self::Unfinished(text) if text.trim().is_empty() => (note::COMPLETION, "Continue.".into()),
            Self::Unfinished(text) => (note::COMPLETION, text),
        }
    }

    /// The turn's error, once the model has had all its tries.
    fn error(self) -> Error {
        match self {
            Self::Empty => Error::new("output.empty", "the model's reply is empty; try again, or use another model"),
            Self::CallAsText => Error::new(
                "output.call_as_text",
                "the model wrote a tool call as text, so it did not run; turn on the server's parser for this model's \
                 tool calls, or use another model",
            ),
            Self::Mismatch(cause) => Error::new(
                "output.invalid",
                format!("the reply does not fit the output schema: {cause}; try a simpler schema or another model"),
            ),
            Self::Rejected(cause) => Error::new(
                "output.invalid",
                format!("the reply was rejected: {cause}; raise `loop.output_retries`, or use another model"),
            ),
            Self::Unfinished(text) => Error::new(
                "output.not_accepted",
                format!(
                    "a completion hook kept rejecting the reply, most recently with {text:?}; see \
                     `loop.completion_retries`"
                ),
            ),
        }
    }
}

impl Loop {
    /// Completes the turn with `reply`, or tells the model what is wrong with it. `is_new_try` says that the turn has
    /// failed and was resumed, which gives the model all its tries again.
    pub(crate) async fn judge(
        &self,
        turn: &Turn,
        reply: AssistantMessage,
        validator: Option<&Validator>,
        tally: &Tally,
        is_new_try: bool,
    ) -> Result<Option<Ending>> {
        if reply.finish == Finish::Refusal {
            let message = "the model or its provider's filter declined to answer; reword the request in a new message";
            return Err(Error::new("output.refused", message));
        }
        let Some(flaw) = self.accept(turn, &reply.parts, validator).await? else { return Ok(Some(Ending::Completed)) };
        let (corrections, limit) = match flaw {
            Flaw::Empty | Flaw::CallAsText => (tally.missing_answers, self.options.output_retries),
            Flaw::Mismatch(_) | Flaw::Rejected(_) => (tally.wrong_outputs, self.options.output_retries),
            Flaw::Unfinished(_) => (tally.completion_refusals, self.options.completion_retries),
        };
        if !is_new_try && corrections % limit.saturating_add(1) == limit {
            return Err(flaw.error());
        }
        let (source, text) = flaw.correction();
        turn.append(say(source, self.redact(turn, text))).map(|()| None)
    }

    /// Accepts `reply` as the turn's answer, or gives its first flaw.
    async fn accept(&self, turn: &Turn, reply: &Parts, validator: Option<&Validator>) -> Result<Option<Flaw>> {
        let text = reply.text();
        let output = match validator.map(|validator| Output::read(validator, &text)) {
            Some(Ok(output)) => Some(output),
            Some(Err(cause)) => return Ok(missing_answer(turn, reply).or(Some(Flaw::Mismatch(cause)))),
            None => match missing_answer(turn, reply) {
                None => None,
                flaw => return Ok(flaw),
            },
        };
        if let Some(output) = &output
            && let Some(cause) = self.check_output(turn, &output.value).await?
        {
            return Ok(Some(Flaw::Rejected(cause)));
        }

        let extracted = output.map(|output| output.json).filter(|json| *json != text);
        let answer = extracted.as_ref().map_or_else(|| reply.clone(), Parts::from);
        for hook in self.hooks::<dyn Completion>(turn) {
            let request = CompletionRequest::new(turn.info().clone(), answer.clone());
            if let Done::Continue(text) = hook::attempt("completion", async { hook.check(request).await }).await? {
                return Ok(Some(Flaw::Unfinished(text)));
            }
        }
        if let Some(json) = extracted {
            turn.append(Custom::new(AcceptedOutput::KIND, &AcceptedOutput::new(json))?.into())?;
        }
        Ok(None)
    }

    /// The reason of the first check that rejects `output`.
    async fn check_output(&self, turn: &Turn, output: &Arc<serde_json::Value>) -> Result<Option<String>> {
        for hook in self.hooks::<dyn OutputCheck>(turn) {
            let request = OutputRequest::new(turn.info().clone(), output.clone());
            match hook::attempt("output check", async { hook.check(request).await }).await? {
                Checked::Accept => {}
                Checked::Reject(cause) => return Ok(Some(cause)),
            }
        }
        Ok(None)
    }
}

/// The flaw of a reply that is no answer at all.
fn missing_answer(turn: &Turn, reply: &Parts) -> Option<Flaw> {
    let text = reply.text();
    let answer = without_reasoning(&text);
    if answer.is_empty() && reply.media().next().is_none() {
        return Some(Flaw::Empty);
    }
    turn.with_state(|state| markup::holds_a_call(&answer, &state.configured().tools)).then_some(Flaw::CallAsText)
}
