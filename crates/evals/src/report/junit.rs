//! A run as JUnit XML.

use super::markup::{Markup, markup};
use crate::{Run, Trial, output::cut};

/// One `testcase`: its markup, and whether it is a `failure` or an `error`.
type Case = (Markup, Option<&'static str>);

impl Run {
    /// JUnit XML: a `testsuite` for each candidate with a `testcase` for each planned trial, and one for the gates.
    /// A trial that has no verdict is an `error`, not a `failure`.
    pub fn to_junit(&self) -> String {
        let name = &self.manifest.suite;
        let repetitions = self.manifest.repetitions;
        let mut suites = Vec::new();
        for candidate in self.candidates() {
            let class = format!("{name}.{candidate}");
            let mut cases = Vec::new();
            for (task, trials) in self.by_task() {
                let mut own = trials.iter().filter(|trial| trial.candidate == candidate).peekable();
                for repetition in 1..=repetitions {
                    let title = if repetitions > 1 { format!("{} #{repetition}", task.id) } else { task.id.clone() };
                    cases.push(trial_case(&class, &title, own.next_if(|trial| trial.repetition == repetition)));
                }
            }
            suites.push((class, cases));
        }
        let class = format!("{name}.gates");
        let gates = self.summary().gates;
        let gates = gates.iter().map(|result| {
            let fault = (!result.passed).then(|| ("failure", result.to_string()));
            case(&class, &format!("{}: {}", result.candidate, result.gate), 0, fault, "")
        });
        let gates: Vec<_> = gates.collect();
        suites.extend((!gates.is_empty()).then_some((class, gates)));

        let totals = counts(suites.iter().flat_map(|(_, cases)| cases));
        let suites = suites.iter().map(|(name, cases)| {
            let body: Markup = cases.iter().map(|(case, _)| case.clone()).collect();
            markup!("  <testsuite name=\"{}\" {}>\n{}  </testsuite>\n", name, counts(cases.iter()), body)
        });
        let suites: Markup = suites.collect();
        markup!(
            "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites name=\"{}\" {}>\n{}</testsuites>\n",
            name,
            totals,
            suites
        )
        .into_string()
    }
}

fn counts<'a>(cases: impl Iterator<Item = &'a Case> + Clone) -> Markup {
    let of = |kind| cases.clone().filter(|(_, fault)| *fault == Some(kind)).count();
    markup!(r#"tests="{}" failures="{}" errors="{}""#, cases.clone().count(), of("failure"), of("error"))
}

fn trial_case(class: &str, title: &str, trial: Option<&Trial>) -> Case {
    let Some(trial) = trial else { return case(class, title, 0, Some(("error", "it has not been run".into())), "") };
    let fault = match trial.passed {
        Some(true) => None,
        Some(false) => Some(("failure", trial.faults().join("\n"))),
        None if trial.faults().is_empty() => Some(("error", "it has not been graded".into())),
        None => Some(("error", trial.faults().join("\n"))),
    };
    let output = trial.output.as_ref();
    let mut reply = output.map(|output| output.reply.clone()).unwrap_or_default();
    cut(&mut reply, 16 << 10);
    case(class, title, output.and_then(|output| output.latency_ms).unwrap_or(0), fault, &reply)
}

fn case(class: &str, title: &str, ms: u64, fault: Option<(&'static str, String)>, reply: &str) -> Case {
    let told = fault.iter().map(|(kind, text)| {
        markup!("<{0} message=\"{1}\">{2}</{0}>", kind, text.lines().next().unwrap_or_default(), text)
    });
    let body: Markup = told.chain((!reply.is_empty()).then(|| markup!("<system-out>{}</system-out>", reply))).collect();
    let seconds = ms as f64 / 1000.0;
    let case =
        markup!("    <testcase classname=\"{}\" name=\"{}\" time=\"{}\">{}</testcase>\n", class, title, seconds, body);
    (case, fault.map(|(kind, _)| kind))
}
