//! Asking [guardrails](Guardrail) about text, messages, JSON and streams; and guardrails made from a pattern.

mod pattern;
mod stream;

use std::{collections::HashMap, mem, sync::Arc};

use keelwork_core::guardrail::{GuardRequest, Guarded, Guardrail, Subject};
use keelwork_core::message::{Media, Part, Parts, Text};
use keelwork_core::{Error, Result, hook, plugin::Ports, turn::Turn};
pub use pattern::{block, mask};
use serde_json::Value;
pub use stream::GuardedStream;

use crate::redaction::with_text;

/// The code of a guardrail's refusal.
pub const REFUSED: &str = "turn.refused";

/// The guardrails for one subject, in the order in which they were added.
///
/// # Errors
///
/// A refusal is [`REFUSED`], with the guardrail's reason. A guardrail that fails, panics or takes too long gives
/// `hook.failed`. After either, the text must not be used.
#[derive(Clone, Debug)]
pub struct Guardrails {
    guardrails: Vec<Arc<Guardrail>>,
    /// What each is asked, but for the text.
    request: GuardRequest,
}

impl Guardrails {
    /// The guardrails in `ports` for the subject of `request`, if there are any.
    pub fn new(ports: &Ports, request: GuardRequest) -> Option<Self> {
        let guardrails: Vec<_> = about(ports, request.subject).cloned().collect();
        (!guardrails.is_empty()).then_some(Self { guardrails, request })
    }

    /// The guardrails of `turn` for `subject`, if it has any.
    pub fn of(turn: &Turn, subject: Subject) -> Option<Self> {
        about(turn.ports(), subject).next()?;
        let info = turn.info();
        let mut request = GuardRequest::new(subject, info.session.clone(), info.started.principal.clone());
        request.context = info.started.settings.context.clone();
        Self::new(turn.ports(), request)
    }

    /// Tells the guardrails that the text is a result or an argument of `tool`.
    #[must_use]
    pub fn for_tool(mut self, tool: Arc<str>) -> Self {
        self.request.tool = Some(tool);
        self
    }

    /// Tells the guardrails that the text is reasoning. [`parts`](Self::parts) then checks reasoning in place of text.
    #[must_use]
    pub fn for_reasoning(mut self) -> Self {
        self.request.is_reasoning = true;
        self
    }

    /// `text` as the guardrails leave it.
    pub async fn text(&self, mut text: String) -> Result<String> {
        for guardrail in &self.guardrails {
            if text.is_empty() {
                break;
            }
            let mut request = self.request.clone();
            request.text.clone_from(&text);
            match ask(guardrail, request).await? {
                Guarded::Pass => {}
                Guarded::Replace(replacement) => text = replacement,
                Guarded::Refuse(reason) => return Err(Error::new(REFUSED, reason)),
            }
        }
        Ok(text)
    }

    /// Whether `text` passes unchanged. It is for an address or markup, which a rewrite would break.
    pub async fn leaves_alone(&self, text: &str) -> Result<bool> {
        Ok(self.text(text.to_owned()).await? == text)
    }

    /// `parts` with their text, text files and file names as the guardrails leave it.
    ///
    /// Some readers see parts apart and others see them joined. So each is checked alone, and then joined with its
    /// neighbours of the same source.
    pub async fn parts(&self, parts: &Parts) -> Result<Parts> {
        let is_reasoning = self.request.is_reasoning;
        let mut parts = parts.to_vec();
        let mut texts: Vec<&mut Text> = parts.iter_mut().filter_map(|part| text_in(part, is_reasoning)).collect();
        for run in texts.chunk_by_mut(|one, next| one.source == next.source) {
            for text in run.iter_mut() {
                let checked = self.text(text.text.clone()).await?;
                self.rewrite(text, checked);
                for mut citation in mem::take(&mut text.citations) {
                    if self.leaves_alone(&citation.url).await? {
                        citation.title = self.text(citation.title).await?;
                        citation.quote = self.text(citation.quote).await?;
                        text.citations.push(citation);
                    }
                }
            }
            if run.len() > 1 {
                let joined: String = run.iter().map(|text| &*text.text).collect();
                let mut checked = self.text(joined.clone()).await?;
                if checked != joined {
                    // The first part takes all of it.
                    run.iter_mut().for_each(|text| self.rewrite(text, mem::take(&mut checked)));
                }
            }
        }
        for part in parts.iter_mut().filter(|_| !is_reasoning) {
            if let Part::Media(media) = part {
                *part = self.file(media).await?;
            }
        }
        parts
            .retain_mut(|part| text_in(part, is_reasoning).is_none_or(|it| !it.text.is_empty() || it.opaque.is_some()));
        Ok(parts.into())
    }

    /// `value` with each key, string and number as the guardrails leave it. A number that they change becomes a string.
    pub async fn json(&self, value: Value) -> Result<Value> {
        let mut answers = HashMap::new();
        let value = map_texts(value, &mut |text| {
            answers.insert(text.clone(), String::new());
            text
        });
        for (text, answer) in &mut answers {
            *answer = self.text(text.clone()).await?;
        }
        Ok(map_texts(value, &mut |text| answers[&text].clone()))
    }

    /// Of a file that is not text, only the name can be checked.
    async fn file(&self, media: &Media) -> Result<Part> {
        let mut media = media.clone();
        if let Some(name) = media.name() {
            let name = self.text(name.to_owned()).await?;
            media = media.named(&name);
        }
        let Some(text) = media.text() else { return Ok(media.into()) };
        Ok(with_text(&media, self.text(text.into_owned()).await?))
    }

    fn rewrite(&self, part: &mut Text, text: String) {
        if part.text == text {
            return;
        }
        // A provider signs its reasoning, and may keep a copy of it in the opaque data.
        if self.request.is_reasoning {
            part.opaque = None;
        }
        part.citations.iter_mut().for_each(|citation| citation.span = 0..text.len());
        part.text = text;
    }
}

/// The guardrails in `ports` that are asked about `subject`.
fn about(ports: &Ports, subject: Subject) -> impl Iterator<Item = &Arc<Guardrail>> {
    ports.all::<Guardrail>().filter(move |guardrail| guardrail.rules().subjects.contains(&subject))
}

async fn ask(guardrail: &Guardrail, request: GuardRequest) -> Result<Guarded> {
    let rules = guardrail.rules();
    let failure = |how: &str| {
        tracing::warn!(guardrail = rules.name, "a guardrail {how}, so the text that it was checking is refused");
        Error::new("hook.failed", format!("the guardrail `{}` {how}", rules.name))
    };
    match tokio::time::timeout(rules.timeout, hook::attempt("guardrail", guardrail.check(request))).await {
        Ok(Ok(answer)) => Ok(answer),
        // The cause may quote the text, so it stays out of the message, which is stored.
        Ok(Err(cause)) => Err(failure("failed").with_retryable(cause.is_retryable()).with_source(cause)),
        Err(_) => Err(failure(&format!("did not answer within {:?}", rules.timeout))),
    }
}

fn text_in(part: &mut Part, is_reasoning: bool) -> Option<&mut Text> {
    match (part, is_reasoning) {
        (Part::Text(text), false) | (Part::Reasoning(text), true) => Some(text),
        _ => None,
    }
}

fn map_texts(value: Value, change: &mut impl FnMut(String) -> String) -> Value {
    match value {
        Value::String(text) => change(text).into(),
        Value::Number(number) => match change(number.to_string()) {
            same if same == number.to_string() => number.into(),
            changed => changed.into(),
        },
        Value::Array(items) => items.into_iter().map(|item| map_texts(item, change)).collect(),
        Value::Object(fields) => {
            Value::Object(fields.into_iter().map(|(key, field)| (change(key), map_texts(field, change))).collect())
        }
        Value::Null | Value::Bool(_) => value,
    }
}
