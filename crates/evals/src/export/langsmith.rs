//! LangSmith: its endpoint for experiments that were run elsewhere.

use keelwork_core::{Error, Result, Secret, json};
use keelwork_support::http::reqwest::{RequestBuilder, Url};
use serde_json::{Value, json};

use super::http::{Service, variable};
use super::{Exported, end, failure_reason, id, scores};
use crate::{Run, Trial, output::cut, run::TaskRecord};

/// Sends runs to LangSmith: a dataset for the suite, and an experiment for each candidate and repetition.
///
/// Inputs, references and transcripts leave the machine.
///
/// It follows LangSmith's guide to uploading experiments, and posts to `/api/v1/datasets/upload-experiment`. A repeated
/// export may meet a 409. That fails the export, after the other experiments have been sent.
#[derive(Clone, Debug)]
pub struct LangSmith {
    url: String,
    key: Secret,
    workspace: Option<String>,
}

impl LangSmith {
    /// The account with this key on the server at `url`.
    pub fn new(url: impl Into<String>, key: impl Into<Secret>) -> Self {
        Self { url: url.into(), key: key.into(), workspace: None }
    }

    /// Names the workspace, for a key that has several.
    #[must_use]
    pub fn workspace(mut self, id: impl Into<String>) -> Self {
        self.workspace = Some(id.into());
        self
    }

    /// From `LANGSMITH_ENDPOINT`, `LANGSMITH_API_KEY` and, if it is set, `LANGSMITH_WORKSPACE_ID`. No server is
    /// assumed, so data never goes to a region that was not named.
    ///
    /// # Errors
    ///
    /// `config.invalid` if a variable that it needs is not set.
    pub fn from_env() -> Result<Self> {
        let service = Self::new(variable(&["LANGSMITH_ENDPOINT"])?, variable(&["LANGSMITH_API_KEY"])?);
        Ok(Self { workspace: variable(&["LANGSMITH_WORKSPACE_ID"]).ok(), ..service })
    }

    /// Sends `run`.
    ///
    /// # Errors
    ///
    /// `config.invalid` if the address is no URL, and `eval.export_failed` if any part is refused or gets no answer. A
    /// conflict, which a repeated export may meet, is reported only after the other experiments have been sent.
    pub async fn export(&self, run: &Run) -> Result<Exported> {
        // A server of one's own is often named with this ending.
        let url = self.url.trim_end_matches('/').trim_end_matches("/v1");
        let service = Service::new("LangSmith", url, &self.key).await?;
        let has_api = Url::parse(url).is_ok_and(|url| url.path().ends_with("/api"));
        let path = if has_api { "v1/datasets/upload-experiment" } else { "api/v1/datasets/upload-experiment" };
        let sign = |request: RequestBuilder| {
            let request = request.header("x-api-key", self.key.expose());
            self.workspace.iter().fold(request, |request, id| request.header("x-tenant-id", id))
        };
        let manifest = &run.manifest;
        let mut exported = Exported::default();
        let mut groups = std::collections::BTreeMap::<_, Vec<_>>::new();
        for (task, trials) in run.by_task() {
            trials.iter().for_each(|it| groups.entry((&it.candidate, it.repetition)).or_default().push((task, it)));
        }
        let total = groups.len();
        let mut conflict = None;
        for ((candidate, repetition), trials) in groups {
            let rows: Value = trials.iter().map(|(task, trial)| row(&manifest.suite, task, trial)).collect();
            let settings = manifest.candidates.iter().find(|it| it.name == *candidate).map(|it| &it.settings);
            // An experiment cannot be changed, so other grades make another name.
            let version = json::digest(rows.clone()).to_string();
            let body = json!({
                "dataset_name": manifest.suite,
                "experiment_name": format!("{} {candidate} #{repetition} {version:.8}", manifest.suite),
                "experiment_start_time": trials.iter().map(|(_, trial)| trial.started).min(),
                "experiment_end_time": trials.iter().map(|(_, trial)| end(trial)).max(),
                "experiment_metadata": {
                    "run": manifest.id, "candidate": candidate, "repetition": repetition, "settings": settings,
                },
                "results": rows,
            });
            let answer = service.post(path, &body, sign).await?;
            match answer.status {
                200..300 => {
                    exported.experiments += 1;
                    exported.trials += trials.len();
                    exported.scores += trials.iter().map(|(_, trial)| scores(trial).len()).sum::<usize>();
                }
                409 => conflict = Some(answer.body),
                _ => return Err(service.refused(answer)),
            }
        }
        let Some(mut said) = conflict else { return Ok(exported) };
        cut(&mut said, 500);
        let sent = exported.experiments;
        let remedy = "if the run was exported before, check whether those experiments already exist";
        let message =
            format!("LangSmith accepted {sent} of {total} experiments, and refused the rest (HTTP 409): {said}");
        Err(Error::new("eval.export_failed", format!("{message}; {remedy}")))
    }
}

fn row(suite: &str, task: &TaskRecord, trial: &Trial) -> Value {
    let scores = scores(trial).into_iter().map(|score| {
        // Its own client rounds so too.
        json!({"key": score.name, "score": (score.value * 1e4).round() / 1e4, "comment": score.comment})
    });
    let output = trial.output.as_ref();
    json!({
        "row_id": uuid(&id(&[suite, &task.id, &task.input, &json::digest(json!(task.reference)).to_string()])),
        "run_name": task.id,
        "inputs": {"input": task.input},
        "expected_outputs": task.reference.as_ref().map(|reference| json!({"output": reference})),
        "actual_outputs": output.map(|output| json!({"output": output.reply})),
        "evaluation_scores": scores.collect::<Vec<_>>(),
        "start_time": trial.started,
        "end_time": end(trial),
        "error": failure_reason(trial),
        "run_metadata": {
            "trial": trial.id, "steps": output.map(|output| &output.steps),
            "usage": output.and_then(|output| output.usage), "cost_usd": output.and_then(|output| output.cost_usd),
        },
    })
}

/// A UUID of version 8, which is the one for ids that are derived in a way of one's own.
fn uuid(hex: &str) -> String {
    format!("{}-{}-8{}-8{}-{}", &hex[..8], &hex[8..12], &hex[12..15], &hex[15..18], &hex[18..30])
}
