//! One loaded model, which turns a request into a reply. Everything here blocks.

mod draft;
mod grammar;
#[cfg(test)]
mod kit;
mod prompt;
mod sample;
mod template;
mod vocabulary;

use std::{path::Path, sync::Arc};

use draft::Draft;
use grammar::{Grammars, too_complex};
use keelwork_core::message::{AssistantMessage, Finish};
use keelwork_core::model::{ModelErrorKind, ModelRequest};
use keelwork_core::{Error, Result, Usage, Usd};
use llguidance::Matcher;
use template::Template;
use vocabulary::Vocabulary;

use crate::LocalOptions;
use crate::folder::{self, ChatConfig};
use crate::llama::{Config, Llama};
use crate::network::Network;

/// The tokens of a prompt that are read at once. A cancelled request stops between two such runs.
const RUN: usize = 128;

/// Whoever waits for a reply.
pub(crate) trait Listener {
    fn on_text(&self, text: String);

    fn has_left(&self) -> bool;
}

pub(crate) struct Engine {
    pub(crate) name: Arc<str>,
    /// The most tokens of a prompt and its reply together.
    pub(crate) window: u32,
    options: LocalOptions,
    network: Box<dyn Network>,
    /// The tokens that the network remembers.
    read: Vec<u32>,
    template: Template,
    vocabulary: Vocabulary,
    grammars: Grammars,
}

impl Engine {
    pub(crate) fn load(name: Arc<str>, folder: &Path, options: &LocalOptions) -> Result<Self> {
        let config = Config::read(folder)?;
        let chat = ChatConfig::read(folder)?;
        let template = Template::new(chat.template(folder)?, chat.delimiters())?;
        let path = folder.join(folder::TOKENIZER);
        let [_, end] = chat.delimiters();
        let (vocabulary, network) = rayon::join(
            || Vocabulary::new(&path, &folder::text(&path)?, config.vocab_size, end, config.stops()),
            || Llama::load(folder, &config),
        );
        let vocabulary = vocabulary?;
        let network = Box::new(network?);
        let window = options.context_tokens.min(config.max_position_embeddings as u32);
        let grammars = Grammars::new(&vocabulary.tokens)?;
        let options = options.clone();
        Ok(Self { name, window, options, network, read: Vec::new(), template, vocabulary, grammars })
    }

    pub(crate) fn reply(&mut self, request: &ModelRequest, listener: &dyn Listener) -> Result<AssistantMessage> {
        let prompt = self.prompt(request)?;
        let (mut matcher, calls) = self.grammars.for_reply(request)?;
        let limit = request.settings.max_output_tokens.unwrap_or(self.options.max_output_tokens);
        let limit = u64::from(limit).min(u64::from(self.window) - prompt.len() as u64);

        // The last token is read again even if it is known, for its logits.
        let known = self.read.iter().zip(&prompt[..prompt.len() - 1]).take_while(|(old, new)| old == new).count();
        self.read.truncate(known);
        let mut usage = Usage::new(prompt.len() as u64, 0);
        usage.cache_read = known as u64;

        let mut draft = Draft::new(calls);
        let mut unread = prompt[known..].to_vec();
        let mut ended = false;
        while !ended && usage.output < limit {
            let logits = self.feed(&unread, listener)?;
            let token = self.choose(logits, request.settings.temperature.unwrap_or(0.0), matcher.as_mut())?;
            usage.output += 1;
            ended = self.vocabulary.is_stop(token);
            if !ended {
                listener.on_text(draft.push(self.vocabulary.trie().token(token)));
            }
            if let Some(matcher) = matcher.as_mut().filter(|_| !ended) {
                matcher.consume_token(token).map_err(too_complex)?;
                ended = matcher.is_stopped();
            }
            unread = vec![token];
        }
        let (last, parts) = draft.finish();
        listener.on_text(last);
        let mut reply = AssistantMessage::new(self.name.clone(), parts);
        reply.finish = if ended { reply.finish } else { Finish::Length };
        reply.usage = Some(usage);
        reply.cost_usd = Some(Usd::default());
        let text_only = keelwork_core::message::MediaSupport::of(|_| false);
        reply.warnings.extend(request.messages.iter().rev().find_map(|it| text_only.warning(&self.name, it.parts())));
        Ok(reply)
    }

    /// The request's tokens: at least one, and fewer than the window.
    fn prompt(&self, request: &ModelRequest) -> Result<Vec<u32>> {
        let turns = prompt::turns(request, self.template.takes_system(), &self.options);
        let window = self.window as usize;
        // What cannot fit even in the longest tokens is refused without being encoded.
        let bytes: usize = turns.iter().map(|turn| turn.text.len()).sum();
        if bytes / self.vocabulary.trie().max_token_len().max(1) >= window {
            return Err(self.overflow(&format!("{bytes} bytes")));
        }
        match self.vocabulary.encode(&self.template.render(&turns)?)? {
            tokens if tokens.is_empty() => Err(ModelErrorKind::InvalidRequest.error("the request is empty; add text")),
            tokens if tokens.len() >= window => Err(self.overflow(&format!("{} tokens", tokens.len()))),
            tokens => Ok(tokens),
        }
    }

    fn overflow(&self, size: &str) -> Error {
        ModelErrorKind::ContextOverflow.error(format!(
            "{}: the request has {size}, which leaves no room for a reply in a context of {} tokens; send less, or \
             raise `local.context_tokens` if the model takes more",
            self.name, self.window
        ))
    }

    fn feed(&mut self, tokens: &[u32], listener: &dyn Listener) -> Result<Vec<f32>> {
        let mut logits = Vec::new();
        for run in tokens.chunks(RUN) {
            if listener.has_left() {
                return Err(ModelErrorKind::TruncatedStream.error("the reply was abandoned"));
            }
            logits = self.network.read(self.read.len(), run)?;
            self.read.extend(run);
        }
        Ok(logits)
    }

    /// The grammar is first asked about the model's own choice alone, which is far cheaper than a mask of all tokens.
    /// Drawing again under the mask after a refusal gives each allowed token the same chance as masking at once.
    fn choose(&self, mut logits: Vec<f32>, temperature: f64, matcher: Option<&mut Matcher>) -> Result<u32> {
        logits.truncate(self.vocabulary.trie().vocab_size());
        self.vocabulary.forbidden().for_each(|token| logits[token as usize] = f32::NEG_INFINITY);
        let draw = |logits: &[f32]| {
            sample::sample(logits, temperature, fastrand::f64()).ok_or_else(|| {
                let message = format!("{} produced no finite logits; get an undamaged copy of the model", self.name);
                ModelErrorKind::Server.error(message).with_retryable(false)
            })
        };
        let wish = draw(&logits)?;
        let Some(matcher) = matcher else { return Ok(wish) };
        let is_allowed = match self.vocabulary.is_stop(wish) {
            true => matcher.is_accepting(),
            false => matcher.validate_tokens(&[wish]).map(|allowed| allowed == 1),
        };
        if is_allowed.map_err(too_complex)? {
            return Ok(wish);
        }
        let mask = matcher.compute_mask().map_err(too_complex)?;
        let refused = (0..).zip(&mut logits).filter(|(token, _)| !mask.is_allowed(*token));
        refused.for_each(|(_, logit)| *logit = f32::NEG_INFINITY);
        draw(&logits)
    }
}
