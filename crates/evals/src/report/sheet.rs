//! A run as a sheet.

use csv::{QuoteStyle, Terminator, WriterBuilder};

use super::plain;
use crate::{Run, Trial, output::cut, run::TaskRecord};

/// A spreadsheet's cell holds 32,767 characters.
const MAX_CELL_BYTES: usize = 32_000;
const INFALLIBLE: &str = "text is written to memory, in rows of one width";

impl Run {
    /// CSV with a row for each trial, and its results.
    pub fn to_csv(&self) -> String {
        let header = ["result", "turn", "latency_ms", "input_tokens", "output_tokens", "cost_usd", "faults"];
        self.sheet(header, |trial| {
            let output = trial.output.as_ref();
            let usage = output.and_then(|output| output.usage);
            [
                Some(trial.verdict().to_string()),
                output.map(|output| output.status.to_string()),
                output.and_then(|output| output.latency_ms).map(|ms| ms.to_string()),
                usage.map(|usage| usage.input.to_string()),
                usage.map(|usage| usage.output.to_string()),
                output.and_then(|output| output.cost_usd).map(|cost| f64::from(cost).to_string()),
                Some(trial.faults().join("\n")),
            ]
            .map(Option::unwrap_or_default)
        })
    }

    /// CSV for a person to label, with an empty `label` column. It shows no grader's verdict, which would sway them.
    pub fn to_label_sheet(&self) -> String {
        self.sheet(["label", "comment", "by"], |_| Default::default())
    }

    fn sheet<const N: usize>(&self, more: [&str; N], cells: impl Fn(&Trial) -> [String; N]) -> String {
        let header = ["trial", "task", "candidate", "repetition", "input", "reference", "tool_calls", "reply"];
        let mut format = WriterBuilder::new();
        format.quote_style(QuoteStyle::Always).terminator(Terminator::CRLF);
        // Without the mark, Excel reads UTF-8 as the local code page.
        let mut sheet = format.from_writer(Vec::from("\u{feff}"));
        sheet.write_record(header.into_iter().chain(more)).expect(INFALLIBLE);
        for (task, trials) in self.by_task() {
            for trial in trials {
                let row = shown(task, trial).into_iter().chain(cells(trial));
                sheet.write_record(row.map(as_text_cell)).expect(INFALLIBLE);
            }
        }
        String::from_utf8(sheet.into_inner().expect(INFALLIBLE)).expect(INFALLIBLE)
    }
}

fn shown(task: &TaskRecord, trial: &Trial) -> [String; 8] {
    let calls = trial.output.iter().flat_map(|output| output.calls());
    let calls = calls.map(|call| format!("{} {} ({}): {}", call.tool, call.arguments, call.status_name(), call.result));
    [
        trial.id.clone(),
        trial.task.clone(),
        trial.candidate.clone(),
        trial.repetition.to_string(),
        task.input.clone(),
        task.reference.as_ref().map(plain).unwrap_or_default(),
        calls.collect::<Vec<_>>().join("\n"),
        trial.output.as_ref().map(|output| output.reply.clone()).unwrap_or_default(),
    ]
}

/// `text` as a spreadsheet can hold it, and will not run it as a formula.
fn as_text_cell(mut text: String) -> String {
    text.retain(|character| !character.is_control() || matches!(character, '\n' | '\t'));
    cut(&mut text, MAX_CELL_BYTES);
    if text.trim_start().starts_with(['=', '+', '-', '@']) || text.starts_with(['\t', '\n']) {
        text.insert(0, '\'');
    }
    text
}
