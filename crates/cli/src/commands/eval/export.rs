//! `keelwork eval export`.

use std::path::{Path, PathBuf};
use std::{fs::File, io::Write};

use keelwork_evals::{Exported, LangSmith, Langfuse, Run};
use serde_json::json;

use super::{args::Format, view};
use crate::failure::{Failure, Status};
use crate::terminal::{Console, Tone};

pub(super) async fn export(
    folder: &Path,
    format: Format,
    out: Option<PathBuf>,
    console: &mut Console,
) -> Result<Status, Failure> {
    let run = Run::open(folder).await?;
    let text = match format {
        Format::Json => run.to_json(),
        Format::Junit => run.to_junit(),
        Format::Html => run.to_html(),
        Format::Csv => run.to_csv(),
        Format::Labels => run.to_label_sheet(),
        Format::Langfuse | Format::Langsmith if out.is_some() => {
            let message = "--out cannot be used with langfuse or langsmith, which upload the run";
            return Err(Failure::usage("input.invalid_flag", message));
        }
        Format::Langfuse => return Ok(sent(Langfuse::from_env()?.export(&run).await?, console)),
        Format::Langsmith => return Ok(sent(LangSmith::from_env()?.export(&run).await?, console)),
    };
    match out {
        Some(file) => {
            create(&file, &text, matches!(format, Format::Labels))?;
            if console.is_json() {
                console.record("export_file", &json!({"file": file.to_string_lossy()}));
            }
        }
        None if console.is_json() => console.record("export", &json!({"content": text})),
        None if matches!(format, Format::Json) => console.json_text(text.trim_end()),
        None => console.print(Tone::Plain, text.trim_end()),
    }
    Ok(Status::Completed)
}

fn sent(exported: Exported, console: &mut Console) -> Status {
    if console.is_json() {
        console.record("export_sent", &exported);
        return Status::Completed;
    }
    let counts = [(exported.experiments, "experiment"), (exported.trials, "trial"), (exported.scores, "score")];
    console.print(Tone::Plain, &format!("sent {}", counts.map(|(count, what)| view::count(count, what)).join(", ")));
    Status::Completed
}

/// A sheet of labels is never written over, since someone may have filled it in.
fn create(file: &Path, text: &str, only_new: bool) -> Result<(), Failure> {
    let opened = if only_new { File::create_new(file) } else { File::create(file) };
    opened.and_then(|mut opened| opened.write_all(text.as_bytes())).map_err(|cause| {
        Failure::usage("input.invalid_path", format!("cannot write {}: {cause}; name another file", file.display()))
    })
}
