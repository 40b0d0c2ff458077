//! Between text and tokens. Only the chat template's own text can become a control token.

use std::{cmp::Reverse, path::Path, sync::Arc};

use keelwork_core::{Result, model::ModelErrorKind};
use llguidance::toktrie::{ApproximateTokEnv, TokEnv, TokRxInfo, TokTrie};
use serde_json::Value;
use tokenizers::{AddedVocabulary, Tokenizer};

use super::template::Piece;
use crate::fault::{damaged, unsupported};

pub(super) struct Vocabulary {
    /// The model's tokenizer, without its added tokens.
    plain: Tokenizer,
    added: Vec<(String, u32)>,
    /// The tokens that stand for no text, sorted.
    controls: Vec<u32>,
    pub(super) tokens: TokEnv,
}

impl Vocabulary {
    /// Reads `json`, the text of the tokenizer at `path`. A reply ends with the token `end` or one of `stops`.
    /// The model has `size` tokens.
    pub(super) fn new(path: &Path, json: &str, size: usize, end: &str, stops: &[u32]) -> Result<Self> {
        let value: Value = serde_json::from_str(json).map_err(|cause| damaged(path, cause))?;
        // A table as long as the highest id is allocated below.
        if let Some(id) = highest_id(&value).filter(|id| *id >= size as u64) {
            return Err(damaged(path, format!("it has a token {id}, and the model has only {size} tokens")));
        }
        let mut plain: Tokenizer = json.parse().map_err(|cause| damaged(path, cause))?;
        let bytes = llguidance::token_bytes_from_tokenizer_json(&value)
            .map_err(|cause| unsupported(format!("its tokenizer is of an unknown kind ({cause})")))?;
        let mut stops: Vec<_> = plain.token_to_id(end).into_iter().chain(stops.iter().copied()).collect();
        stops.retain(|stop| (*stop as usize) < bytes.len());
        stops.dedup();
        let Some(&first_stop) = stops.first() else { return Err(unsupported("it defines no end-of-sequence token")) };
        let trie = TokTrie::from(&TokRxInfo::new(bytes.len() as u32, first_stop), &bytes).with_eos_tokens(&stops);

        let added = plain.get_added_tokens_decoder();
        let mut controls: Vec<_> = added.iter().filter(|(_, token)| token.special).map(|(id, _)| *id).collect();
        controls.sort_unstable();
        let added = added.into_iter().map(|(id, token)| (token.content, id)).filter(|(text, _)| !text.is_empty());
        plain.with_added_vocabulary(AddedVocabulary::new()).with_padding(None);
        plain.with_truncation(None).map_err(|cause| damaged(path, cause))?;
        Ok(Self { plain, added: added.collect(), controls, tokens: Arc::new(ApproximateTokEnv::new(trie)) })
    }

    pub(super) fn trie(&self) -> &TokTrie {
        self.tokens.tok_trie()
    }

    pub(super) fn is_stop(&self, token: u32) -> bool {
        self.trie().eos_tokens().contains(&token)
    }

    /// The tokens that a reply may not hold.
    pub(super) fn forbidden(&self) -> impl Iterator<Item = u32> {
        self.controls.iter().copied().filter(|token| !self.is_stop(*token))
    }

    /// All text between two control tokens is encoded as one, as it was when the model was trained.
    pub(super) fn encode(&self, pieces: &[Piece<'_>]) -> Result<Vec<u32>> {
        let mut tokens = Vec::new();
        let mut run = String::new();
        for piece in pieces {
            match piece {
                Piece::Content(text) => run.push_str(text),
                Piece::Frame(frame) => {
                    let mut rest = frame.as_str();
                    while let Some((before, token, after)) = self.split_at_added(rest) {
                        self.encode_text(&(std::mem::take(&mut run) + before), &mut tokens)?;
                        tokens.push(token);
                        rest = after;
                    }
                    run.push_str(rest);
                }
            }
        }
        self.encode_text(&run, &mut tokens).map(|()| tokens)
    }

    fn split_at_added<'a>(&self, frame: &'a str) -> Option<(&'a str, u32, &'a str)> {
        let found = self.added.iter().filter_map(|(text, id)| Some((frame.find(text)?, Reverse(text.len()), *id)));
        found.min().map(|(start, Reverse(length), id)| (&frame[..start], id, &frame[start + length..]))
    }

    fn encode_text(&self, text: &str, tokens: &mut Vec<u32>) -> Result<()> {
        let encoded = self.plain.encode_fast(text, false).map_err(|cause| {
            ModelErrorKind::InvalidRequest.error(format!("the model's tokenizer refused the request: {cause}"))
        })?;
        for &token in encoded.get_ids() {
            // Some vocabularies reach a control token by their merges too. It is spelt out instead.
            match self.trie().token(token).split_first() {
                Some((_, name)) if self.controls.binary_search(&token).is_ok() => {
                    tokens.extend(name.chunks(1).filter_map(|byte| self.trie().token_id(byte)));
                }
                _ => tokens.push(token),
            }
        }
        Ok(())
    }
}

fn highest_id(tokenizer: &Value) -> Option<u64> {
    let learnt = tokenizer["model"]["vocab"].as_object().into_iter().flat_map(|vocab| vocab.values());
    // An added token is read from an object, or from a list that begins with its id.
    let added = tokenizer["added_tokens"].as_array().into_iter().flatten();
    let added = added.filter_map(|token| token.get("id").or_else(|| token.get(0)));
    learnt.chain(added).filter_map(Value::as_u64).max()
}
