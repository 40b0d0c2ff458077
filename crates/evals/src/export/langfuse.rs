//! Langfuse: traces over OTLP/HTTP with its experiment attributes, then scores.

use keelwork_core::{Result, Secret, Timestamp};
use keelwork_support::http::reqwest::RequestBuilder;
use serde_json::{Value, json};

use super::http::{Service, variable};
use super::{Exported, end, failure_reason, id, scores};
use crate::{Run, Step, Trial, report::plain, run::TaskRecord};

const MAX_BATCH_ITEMS: usize = 100;
const MAX_BATCH_BYTES: usize = 2 << 20;

/// Sends runs to Langfuse: an experiment for each candidate, with a trace and scores for each trial.
///
/// Inputs, references and transcripts leave the machine. Ids come from the run, so a repeat names the same objects.
///
/// Traces go to `/api/public/otel/v1/traces` and scores to `/api/public/scores`, as in Langfuse's Python client 5.3.
#[derive(Clone, Debug)]
pub struct Langfuse {
    url: String,
    public_key: String,
    secret_key: Secret,
}

impl Langfuse {
    /// The project with these keys on the server at `url`.
    pub fn new(url: impl Into<String>, public_key: impl Into<String>, secret_key: impl Into<Secret>) -> Self {
        Self { url: url.into(), public_key: public_key.into(), secret_key: secret_key.into() }
    }

    /// From `LANGFUSE_BASE_URL` (or `LANGFUSE_HOST`), `LANGFUSE_PUBLIC_KEY` and `LANGFUSE_SECRET_KEY`. No server is
    /// assumed, so data never goes to a region that was not named.
    ///
    /// # Errors
    ///
    /// `config.invalid` if a variable that it needs is not set.
    pub fn from_env() -> Result<Self> {
        let url = variable(&["LANGFUSE_BASE_URL", "LANGFUSE_HOST"])?;
        Ok(Self::new(url, variable(&["LANGFUSE_PUBLIC_KEY"])?, variable(&["LANGFUSE_SECRET_KEY"])?))
    }

    /// Sends `run`.
    ///
    /// # Errors
    ///
    /// `config.invalid` if the address is no URL, and `eval.export_failed` if any part is refused or gets no answer.
    pub async fn export(&self, run: &Run) -> Result<Exported> {
        let service = Service::new("Langfuse", &self.url, &self.secret_key).await?;
        let sign = |request: RequestBuilder| {
            request
                .basic_auth(&self.public_key, Some(self.secret_key.expose()))
                .header("x-langfuse-ingestion-version", "4")
        };
        let spans =
            run.by_task().flat_map(|(task, trials)| trials.iter().flat_map(move |trial| spans(run, task, trial)));
        let spans: Vec<_> = spans.collect();
        for batch in batches(spans) {
            let resource = json!({"attributes": attributes([("service.name", Some("keelwork".into()))])});
            let scope =
                json!({"scope": {"name": "keelwork-evals", "version": env!("CARGO_PKG_VERSION")}, "spans": batch});
            let body = json!({"resourceSpans": [{"resource": resource, "scopeSpans": [scope]}]});
            let answer = service.post("api/public/otel/v1/traces", &body, sign).await?;
            let said: Value = serde_json::from_str(&answer.body).unwrap_or_default();
            // OTLP's JSON may write a count as a number or as text.
            let all_taken = ["null", "0"].contains(&plain(&said["partialSuccess"]["rejectedSpans"]).as_str());
            if !(200..300).contains(&answer.status) || !all_taken {
                return Err(service.refused(answer));
            }
        }
        let scores: Vec<_> = run.trials.iter().flat_map(scores_of).collect();
        let experiments = run.manifest.candidates.len();
        let trials = run.trials.len();
        let exported = Exported { experiments, trials, scores: scores.len() };
        for batch in batches(scores) {
            let answer = service.post("api/public/scores", &batch.into(), sign).await?;
            // 207 means that some were refused.
            if ![200, 202].contains(&answer.status) {
                return Err(service.refused(answer));
            }
        }
        Ok(exported)
    }
}

fn batches(items: Vec<Value>) -> Vec<Vec<Value>> {
    let mut batches = Vec::<Vec<Value>>::new();
    let mut bytes = 0;
    for item in items {
        let size = item.to_string().len();
        match batches.last_mut().filter(|batch| batch.len() < MAX_BATCH_ITEMS && bytes + size <= MAX_BATCH_BYTES) {
            Some(batch) => batch.push(item),
            None => {
                batches.push(vec![item]);
                bytes = 0;
            }
        }
        bytes += size;
    }
    batches
}

fn trace_id(trial: &Trial) -> String {
    format!("{:.32}", id(&[&trial.id]))
}

/// The root is span 0, and the steps follow.
fn span_id(trial: &Trial, index: usize) -> String {
    format!("{:.16}", id(&[&trial.id, &index.to_string()]))
}

type Attribute = (&'static str, Option<String>);

fn attributes(all: impl IntoIterator<Item = Attribute>) -> Vec<Value> {
    all.into_iter().filter_map(|(key, value)| Some(json!({"key": key, "value": {"stringValue": value?}}))).collect()
}

fn spans(run: &Run, task: &TaskRecord, trial: &Trial) -> Vec<Value> {
    let manifest = &run.manifest;
    let output = trial.output.as_ref();
    let shared = [
        ("langfuse.trace.name", task.id.clone()),
        ("langfuse.experiment.id", format!("{:.16}", id(&[&manifest.id, &trial.candidate]))),
        ("langfuse.experiment.name", format!("{} {} {:.8}", manifest.suite, trial.candidate, manifest.id)),
        ("langfuse.experiment.item.id", format!("{:.16}", id(&[&manifest.suite, &task.id]))),
        ("langfuse.experiment.item.root_observation_id", span_id(trial, 0)),
    ];
    let span = |index, name: &str, times: [Timestamp; 2], failure_reason: Option<String>, own: Vec<Attribute>| {
        let [start, end] = times.map(|at| (u128::from(at.as_millis()) * 1_000_000).to_string());
        let level = [
            ("langfuse.observation.level", failure_reason.as_ref().map(|_| "ERROR".into())),
            ("langfuse.observation.status_message", failure_reason),
        ];
        let all = shared.iter().map(|(key, value)| (*key, Some(value.clone()))).chain(level).chain(own);
        let mut span = json!({
            "traceId": trace_id(trial), "spanId": span_id(trial, index), "name": name, "kind": 1,
            "startTimeUnixNano": start, "endTimeUnixNano": end, "attributes": attributes(all),
        });
        if index > 0 {
            span["parentSpanId"] = span_id(trial, 0).into();
        }
        span
    };

    let mut children = Vec::new();
    let mut clock = trial.started;
    for (index, step) in output.iter().flat_map(|output| &output.steps).enumerate() {
        let (name, at, failure_reason, own) = match step {
            Step::Model(said) => {
                let usage = said.usage.map(|usage| json!({"input": usage.input, "output": usage.output}).to_string());
                let own = vec![
                    ("langfuse.observation.type", Some("generation".into())),
                    ("langfuse.observation.model.name", Some(said.model.clone())),
                    ("langfuse.observation.output", Some(said.text.clone())),
                    ("langfuse.observation.usage_details", usage),
                    ("langfuse.observation.cost_details", said.cost_usd.map(|cost| json!({"total": cost}).to_string())),
                ];
                (&said.model, said.at, None, own)
            }
            Step::Tool(call) => {
                let own = vec![
                    ("langfuse.observation.type", Some("tool".into())),
                    ("langfuse.observation.input", Some(call.arguments.to_string())),
                    ("langfuse.observation.output", Some(call.result.clone())),
                ];
                (&call.tool, call.at, Some(call.status_name()).filter(|status| status != "ok"), own)
            }
        };
        // A transcript says when each step ended, so a step is taken to begin where the last one ended.
        let until = at.unwrap_or(clock).max(clock);
        children.push(span(index + 1, name, [std::mem::replace(&mut clock, until), until], failure_reason, own));
    }
    let own = vec![
        ("langfuse.observation.type", Some("agent".into())),
        ("langfuse.observation.input", Some(task.input.clone())),
        ("langfuse.observation.output", output.map(|output| output.reply.clone())),
        ("langfuse.observation.metadata.trial", Some(trial.id.clone())),
        ("langfuse.observation.metadata.repetition", Some(trial.repetition.to_string())),
        ("langfuse.experiment.item.expected_output", task.reference.as_ref().map(plain)),
    ];
    [span(0, &task.id, [trial.started, end(trial).max(clock)], failure_reason(trial), own)]
        .into_iter()
        .chain(children)
        .collect()
}

/// A score is updated by its id and timestamp, so neither changes when the run is graded again.
fn scores_of(trial: &Trial) -> Vec<Value> {
    let scores = scores(trial).into_iter().map(|score| {
        json!({
            "id": format!("{:.32}", id(&[&trial.id, "score", &score.name])), "timestamp": end(trial),
            "traceId": trace_id(trial), "observationId": span_id(trial, 0), "name": score.name, "value": score.value,
            "dataType": if score.is_boolean { "BOOLEAN" } else { "NUMERIC" }, "comment": score.comment,
        })
    });
    scores.collect()
}
