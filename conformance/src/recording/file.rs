//! The file: indented JSON, in which each request says only how it differs from the one before.

use std::io::{self, Read};
use std::{collections::BTreeMap, fs, path::Path, sync::Arc};

use keelwork_core::model::{ModelProfile, Rates};
use keelwork_core::{Error, Result, Unique};
use keelwork_core::{hosted::HostedSupport, message::MediaSupport};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::answer::Answer;
use super::request::{Canonical, Request};

pub(super) const MISSING: &str = "recording.missing";
pub(super) const REMEDY: &str = "run the test with KEELWORK_RECORD=1 to record it, and commit the file";
const VERSION: u32 = 1;
const MAX_BYTES: u64 = 256 << 20;

#[derive(Serialize, Deserialize)]
pub(super) struct File {
    keelwork_recording: u32,
    /// By the role or name that was asked about.
    pub(super) profiles: BTreeMap<String, Profile>,
    pub(super) exchanges: Vec<Exchange>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Exchange {
    request: Step,
    #[serde(flatten)]
    answer: Answer,
}

#[derive(Serialize, Deserialize)]
struct Step {
    /// The parts of the context that differ from the previous request's.
    #[serde(flatten)]
    changed: BTreeMap<String, Value>,
    /// How many of the previous request's messages come before `messages`.
    earlier_messages: usize,
    messages: Vec<Value>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Profile {
    name: Option<Arc<str>>,
    context_window: Option<u32>,
    max_output_tokens: Option<u32>,
    default_output_tokens: Option<u32>,
    rates: Option<Rates>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    binds_reasoning: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    takes_any_schema: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    media: MediaSupport,
    #[serde(default, skip_serializing_if = "is_default")]
    hosted: HostedSupport,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

impl From<ModelProfile> for Profile {
    fn from(profile: ModelProfile) -> Self {
        Self {
            name: profile.name,
            context_window: profile.context_window,
            max_output_tokens: profile.max_output_tokens,
            default_output_tokens: profile.default_output_tokens,
            rates: profile.rates,
            binds_reasoning: profile.binds_reasoning,
            takes_any_schema: profile.takes_any_schema,
            media: profile.media,
            hosted: profile.hosted,
        }
    }
}

impl From<Profile> for ModelProfile {
    fn from(stored: Profile) -> Self {
        let mut profile = Self::default();
        (profile.name, profile.context_window, profile.rates) = (stored.name, stored.context_window, stored.rates);
        profile.max_output_tokens = stored.max_output_tokens;
        profile.default_output_tokens = stored.default_output_tokens;
        profile.binds_reasoning = stored.binds_reasoning;
        profile.takes_any_schema = stored.takes_any_schema;
        profile.media = stored.media;
        profile.hosted = stored.hosted;
        profile
    }
}

impl File {
    /// Exchanges are in the order of their requests' content, so the timing of concurrent sessions leaves no trace.
    pub(super) fn new(profiles: BTreeMap<String, Profile>, answers: &BTreeMap<Request, Vec<Answer>>) -> Self {
        let (empty, mut exchanges) = (Request::empty(), Vec::new());
        let mut previous = &empty;
        for (request, answer) in answers.iter().flat_map(|(request, all)| all.iter().map(move |it| (request, it))) {
            let changed = request.context.iter().filter(|(name, value)| previous.context.get(*name) != Some(*value));
            let earlier_messages = request.shared_with(previous);
            let step = Step {
                changed: changed.map(|(name, value)| (name.clone(), value.value())).collect(),
                earlier_messages,
                messages: request.messages[earlier_messages..].iter().map(Canonical::value).collect(),
            };
            exchanges.push(Exchange { request: step, answer: answer.clone() });
            previous = request;
        }
        Self { keelwork_recording: VERSION, profiles, exchanges }
    }

    /// Each request in full, with `scrub` applied to its parts.
    pub(super) fn unfold(&self, scrub: impl Fn(Value) -> Value) -> impl Iterator<Item = (Request, &Answer)> {
        let mut request = Request::empty();
        self.exchanges.iter().map(move |Exchange { request: step, answer }| {
            let store = |value: &Value| Canonical::new(scrub(value.clone()));
            request.context.extend(step.changed.iter().map(|(name, value)| (name.clone(), store(value))));
            request.messages.truncate(step.earlier_messages);
            request.messages.extend(step.messages.iter().map(store));
            (request.clone(), answer)
        })
    }

    /// Replaces the file in one step, so that a test which is killed leaves no half of one.
    pub(super) fn write(&self, path: &Path) -> Result<()> {
        let draft = path.with_added_extension(format!("{}.tmp", Unique::random()));
        let replace = || -> io::Result<()> {
            path.parent().map_or(Ok(()), fs::create_dir_all)?;
            fs::write(&draft, serde_json::to_string_pretty(self)? + "\n")?;
            fs::rename(&draft, path)
        };
        replace().map_err(|cause| {
            let _ = fs::remove_file(&draft);
            let message = format!("the recording {} cannot be written: {cause}; check the path", path.display());
            Error::new("recording.unwritable", message)
        })
    }
}

pub(super) fn read(path: &Path) -> Result<File> {
    #[derive(Deserialize)]
    struct Versioned {
        keelwork_recording: u32,
    }
    let fault = |code, cause: String| Error::new(code, format!("the recording {} {cause}; {REMEDY}", path.display()));
    let unreadable = |cause: &dyn std::fmt::Display| fault("recording.unreadable", format!("cannot be read: {cause}"));

    let mut text = String::new();
    match fs::File::open(path).and_then(|file| Ok((file.metadata()?.len(), file))) {
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => return Err(fault(MISSING, "does not exist".into())),
        Ok((bytes, _)) if bytes > MAX_BYTES => return Err(unreadable(&"it is larger than 256 MiB")),
        opened => {
            opened.and_then(|(_, file)| file.take(MAX_BYTES).read_to_string(&mut text)).map_err(|it| unreadable(&it))?
        }
    };
    let text = text.trim_start_matches('\u{feff}');
    let Versioned { keelwork_recording: version } = serde_json::from_str(text).map_err(|it| unreadable(&it))?;
    if version > VERSION {
        return Err(fault(
            "recording.newer_format",
            format!("has format {version}, and this Keelwork reads {VERSION}"),
        ));
    }
    let file: File = serde_json::from_str(text).map_err(|it| unreadable(&it))?;
    let mut held = 0;
    for (place, Exchange { request, .. }) in file.exchanges.iter().enumerate() {
        if request.earlier_messages > held {
            return Err(unreadable(&format!("exchange {} continues one that is not there", place + 1)));
        }
        held = request.earlier_messages + request.messages.len();
    }
    Ok(file)
}
