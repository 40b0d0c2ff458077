//! `keelwork models check`: tries a model for real, and reports what works.

mod probes;
mod subject;

use clap::{Args, Subcommand};
use keelwork::{Error, Usage, Usd};
use probes::Probe;
use serde::Serialize;
use serde_json::json;
use subject::Subject;

use crate::failure::{Failure, Status};
use crate::host::Host;
use crate::terminal::{Console, Tone};

/// A person is waiting, so a provider that is away is not tried for a minute.
const RETRIES: u32 = 2;

#[derive(Debug, Subcommand)]
pub(crate) enum ModelsCommand {
    /// Send test requests to the configured model, and report which features work
    #[command(after_help = crate::help::MODELS_CHECK)]
    Check(CheckArgs),
}

#[derive(Debug, Args)]
pub(crate) struct CheckArgs {
    /// The model to test [default: the configured model, or else one found automatically]
    #[arg(long, value_name = "PROVIDER:ID")]
    model: Option<String>,
    /// Show the maximum cost without sending the test requests
    #[arg(long)]
    dry_run: bool,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
enum Verdict {
    Works,
    Failed,
    /// The model does not have the feature.
    Unsupported,
    /// Nothing went wrong, and the model gave no sign of the feature.
    Unconfirmed,
    Skipped,
}

/// What one probe found.
#[derive(Serialize)]
struct Finding {
    #[serde(rename = "status")]
    verdict: Verdict,
    detail: String,
    /// Set if a request failed.
    error: Option<Error>,
}

impl Finding {
    fn new(verdict: Verdict, detail: impl Into<String>) -> Self {
        Self { verdict, detail: detail.into(), error: None }
    }
}

impl From<Error> for Finding {
    fn from(error: Error) -> Self {
        Self { verdict: Verdict::Failed, detail: error.to_string(), error: Some(error) }
    }
}

pub(super) async fn check(args: CheckArgs, host: &Host, console: &mut Console) -> Result<Status, Failure> {
    let model = match args.model {
        Some(model) => model,
        None => host.require_model(console).await?,
    };
    let client = host.client_with(|options| {
        options.model = Some(model.clone());
        // Another model's answers would prove nothing, and a model is never its own fallback.
        options.fallback_model = Some(model.clone());
        options.max_retries = options.max_retries.or(Some(RETRIES));
    });
    let mut subject = Subject::new(client.await?, &model).map_err(Failure::of_setup)?;
    say_cost(&subject, console);
    if args.dry_run {
        return Ok(Status::Completed);
    }

    let mut failures = 0;
    let mut is_reachable = true;
    for probe in Probe::ALL {
        console.show_passing(&format!("trying {}", probe.title()));
        let finding = if is_reachable {
            probe.run(&mut subject).await.unwrap_or_else(|finding| finding)
        } else {
            Finding::new(Verdict::Skipped, "the first request failed")
        };
        is_reachable &= probe != Probe::Text || finding.error.is_none();
        failures += u32::from(finding.verdict == Verdict::Failed);
        report(probe, &finding, &subject.take_retries(), console);
    }
    summarize(&subject, failures, console);
    Ok(if failures == 0 { Status::Completed } else { Status::Failed })
}

fn say_cost(subject: &Subject, console: &mut Console) {
    let requests: u64 = Probe::ALL.iter().map(|probe| probe.requests()).sum();
    let input = Probe::ALL.iter().map(|probe| probe.most_input(subject)).sum();
    let most = Usage::new(input, requests * u64::from(subject.max_output));
    let cost = subject.profile.rates.map(|rates| rates.cost(most));
    let model = &subject.name;
    if console.is_json() {
        let estimate = json!({
            "model": model, "requests": requests,
            "max_input_tokens": most.input, "max_output_tokens": most.output, "max_cost_usd": cost,
        });
        return console.record("estimate", &estimate);
    }
    let price = cost.map_or("Its price is not known.".into(), |cost| format!("That costs at most {}.", dollars(cost)));
    let tokens = format!("at most {} tokens in and {} out", most.input, most.output);
    console.print(Tone::Plain, &format!("Checking {model} takes {requests} requests, with {tokens}. {price}"));
}

fn report(probe: Probe, finding: &Finding, retries: &[Error], console: &mut Console) {
    #[derive(Serialize)]
    struct Line<'a> {
        check: Probe,
        #[serde(flatten)]
        finding: &'a Finding,
        retries: &'a [Error],
    }
    if console.is_json() {
        return console.record("check", &Line { check: probe, finding, retries });
    }
    let (tone, word) = match finding.verdict {
        Verdict::Works => (Tone::Good, "works"),
        Verdict::Failed => (Tone::Bad, "FAILED"),
        Verdict::Unsupported => (Tone::Warning, "unsupported"),
        Verdict::Unconfirmed => (Tone::Warning, "unconfirmed"),
        Verdict::Skipped => (Tone::Quiet, "skipped"),
    };
    console.print(tone, &format!("{:<14}{word:<13}{}", probe.title(), finding.detail));
    for error in retries {
        console.print(Tone::Quiet, &format!("{:<27}retried after: {error}", ""));
    }
}

fn summarize(subject: &Subject, failures: u32, console: &mut Console) {
    let Subject { name, usage, cost, .. } = subject;
    if console.is_json() {
        return console
            .record("summary", &json!({"model": name, "failed": failures, "usage": usage, "cost_usd": cost}));
    }
    let outcome =
        if failures == 0 { "Nothing failed".into() } else { format!("{failures} of {} failed", Probe::ALL.len()) };
    let cost = cost.map(|cost| format!(", which cost {}", dollars(cost))).unwrap_or_default();
    let tokens = format!("{} tokens in and {} out", usage.input, usage.output);
    console.print(Tone::Plain, &format!("{outcome}. The provider reported {tokens}{cost}."));
}

fn dollars(amount: Usd) -> String {
    format!("${:.4}", f64::from(amount))
}
