//! Reading what the user hands over: files as editors save them, and the parts of a message.

use std::io::{self, Read};
use std::{fs::File, path::Path, path::PathBuf};

use keelwork::event::EventBody;
use keelwork::message::{Media, MediaKind, Part, Parts, UserMessage};
use keelwork::{Grant, Grants, HostedTool, json, media};
use keelwork_support::schema::Validator;
use keelwork_support::spelling::suggestion;
use serde_json::Value;

use crate::failure::Failure;

/// The most bytes of a configuration or a schema.
pub(crate) const MAX_FILE_BYTES: usize = 1 << 20;
/// The most bytes of a message on stdin.
pub(crate) const MAX_MESSAGE_BYTES: usize = 8 << 20;
const GRANTS: [&str; 5] =
    ["fs.write", "shell.exec", "net.fetch", HostedTool::WebSearch.grant(), HostedTool::CodeExecution.grant()];

fn unreadable(message: String) -> Failure {
    Failure::usage("input.unreadable", message)
}

fn bytes(source: io::Result<impl Read>, limit: usize) -> Result<Vec<u8>, Failure> {
    let mut bytes = Vec::new();
    let read = source.and_then(|source| source.take(limit as u64 + 1).read_to_end(&mut bytes));
    read.map_err(|cause| unreadable(format!("cannot be read: {cause}; check the path")))?;
    if bytes.len() > limit {
        let message = format!("is over the limit of {} MiB; make it smaller", limit as f64 / f64::from(1 << 20));
        return Err(Failure::usage("input.too_large", message));
    }
    Ok(bytes)
}

/// The text, with lines that end in LF.
fn decode(bytes: &[u8]) -> Result<String, Failure> {
    let decoded = keelwork_support::text::decode(bytes, None);
    match decoded.first_bad_line() {
        Some(line) => Err(unreadable(format!("line {line} has binary data or mixed encodings; save it as UTF-8"))),
        None => Ok(decoded.with_lf()),
    }
}

/// A text file of at most [`MAX_FILE_BYTES`].
pub(crate) fn text_file(path: &Path) -> Result<String, Failure> {
    let text = bytes(File::open(path), MAX_FILE_BYTES).and_then(|bytes| decode(&bytes));
    text.map_err(|failure| failure.about(path.display()))
}

/// All of stdin, without the line ends after it.
pub(crate) async fn stdin(limit: usize) -> Result<String, Failure> {
    let read = tokio::task::spawn_blocking(move || decode(&bytes(Ok(io::stdin()), limit)?)).await;
    let text =
        read.map_err(|cause| Failure::system("read stdin", &cause))?.map_err(|failure| failure.about("stdin"))?;
    Ok(text.trim_end_matches('\n').to_owned())
}

/// What `--image` and `--file` name.
pub(crate) fn attachments(images: &[PathBuf], files: &[PathBuf]) -> Result<Vec<Media>, Failure> {
    let count = images.len() + files.len();
    if count > Media::MAX_PER_MESSAGE {
        let message =
            format!("{count} images and files were given and the limit is {}; send fewer", Media::MAX_PER_MESSAGE);
        return Err(Failure::usage("image.too_many", message));
    }
    let image = |path: &PathBuf| {
        let image = bytes(File::open(path), MediaKind::MAX_BYTES).and_then(|bytes| Ok(media::image(bytes)?));
        image.map(Media::from).map_err(|failure| failure.about(format_args!("--image {}", path.display())))
    };
    let file = |path: &PathBuf| Ok(media::open(path)?);
    images.iter().map(image).chain(files.iter().map(file)).collect()
}

/// A message that a session is sure to take, so that none is created in vain.
pub(crate) fn message(text: String, attachments: Vec<Media>) -> Result<Parts, Failure> {
    let text = Some(text).filter(|text| !text.trim().is_empty()).map(Part::text);
    let parts: Parts = text.into_iter().chain(attachments.into_iter().map(Part::Media)).collect();
    if parts.is_empty() {
        return Err(Failure::usage("input.empty", "the prompt is empty; give it as an argument or on stdin"));
    }
    let stored = EventBody::UserMessage(UserMessage::new(parts.clone())).encode(None);
    stored.map(|_| parts).map_err(|error| Failure::usage("input.too_large", error.message()))
}

pub(crate) fn schema(path: &Path) -> Result<Value, Failure> {
    let refuse = |cause: &str| {
        Failure::usage("input.invalid_schema", format!("--output-schema {}: {cause}; correct the file", path.display()))
    };
    let schema: Value =
        serde_json::from_str(&text_file(path)?).map_err(|cause| refuse(&format!("not JSON: {cause}")))?;
    if json::is_too_deep(&schema) {
        return Err(refuse(&format!("it nests deeper than {} levels", json::MAX_DEPTH)));
    }
    Validator::new(&schema).map(|_| schema).map_err(|error| refuse(error.message()))
}

/// Why `name` cannot be granted, if it cannot. A misspelt grant would leave the agent without its tool, in silence.
pub(crate) fn grant_fault(name: &str) -> Option<String> {
    (!GRANTS.contains(&name)).then(|| format!("there is no grant `{name}`; {}", suggestion(name, GRANTS)))
}

pub(crate) fn grants(names: &[String]) -> Result<Grants, Failure> {
    let grant = |name| match grant_fault(name) {
        Some(fault) => Err(Failure::usage("input.unknown_grant", format!("--allow: {fault}"))),
        None => Ok(Grant::from(name)),
    };
    names.iter().map(|name| name.trim()).filter(|name| !name.is_empty()).map(grant).collect()
}
