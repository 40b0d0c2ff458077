//! The files that make up a model, as `transformers` saves them.

use std::collections::{BTreeMap, BTreeSet};
use std::{fs::File, io::Read, path::Path};

use keelwork_core::Result;
use serde::{Deserialize, de::DeserializeOwned};

use crate::fault::{damaged, unsupported};

pub(crate) const CONFIG: &str = "config.json";
pub(crate) const TOKENIZER: &str = "tokenizer.json";
pub(crate) const TOKENIZER_CONFIG: &str = "tokenizer_config.json";
pub(crate) const TEMPLATE: &str = "chat_template.jinja";
pub(crate) const WEIGHTS: &str = "model.safetensors";
pub(crate) const INDEX: &str = "model.safetensors.index.json";

/// The most that any file but the weights may hold.
pub(crate) const MAX_TEXT_BYTES: u64 = 64 << 20;

/// The text of a file, without a byte order mark.
pub(crate) fn text(path: &Path) -> Result<String> {
    let mut text = String::new();
    let file = File::open(path).map_err(|cause| damaged(path, cause))?;
    if file.metadata().is_ok_and(|facts| facts.len() > MAX_TEXT_BYTES) {
        return Err(damaged(path, "it is over 64 MiB"));
    }
    file.take(MAX_TEXT_BYTES).read_to_string(&mut text).map_err(|cause| damaged(path, cause))?;
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}

pub(crate) fn json<T: DeserializeOwned>(path: &Path) -> Result<T> {
    serde_json::from_str(&text(path)?).map_err(|cause| damaged(path, cause))
}

/// The names of the files that hold the weights.
pub(crate) fn weight_files(folder: &Path) -> Result<Vec<String>> {
    #[derive(Deserialize)]
    struct Index {
        weight_map: BTreeMap<String, String>,
    }

    let index = folder.join(INDEX);
    if folder.join(WEIGHTS).exists() || !index.exists() {
        return Ok(vec![WEIGHTS.to_owned()]);
    }
    let names: BTreeSet<_> = json::<Index>(&index)?.weight_map.into_values().collect();
    match names.iter().find(|name| !is_plain_name(name)) {
        Some(name) => Err(damaged(&index, format!("it names {name:?}, which is not a file in the same folder"))),
        None => Ok(names.into_iter().collect()),
    }
}

/// Whether `name` is safe as one segment of both a path and a URL.
pub(crate) fn is_plain_name(name: &str) -> bool {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
    (1..=128).contains(&name.len()) && !name.starts_with('.') && name.chars().all(is_plain)
}

/// What `tokenizer_config.json` says of conversations.
#[derive(Deserialize)]
pub(crate) struct ChatConfig {
    chat_template: Option<Templates>,
    bos_token: Option<Token>,
    eos_token: Option<Token>,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Templates {
    One(String),
    Named(Vec<NamedTemplate>),
}

#[derive(Deserialize)]
struct NamedTemplate {
    name: String,
    template: String,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Token {
    Plain(String),
    Described { content: String },
}

impl ChatConfig {
    pub(crate) fn read(folder: &Path) -> Result<Self> {
        json(&folder.join(TOKENIZER_CONFIG))
    }

    /// The template that this file holds. Newer models keep theirs in [`TEMPLATE`].
    pub(crate) fn own_template(&self) -> Option<&str> {
        match self.chat_template.as_ref()? {
            Templates::One(template) => Some(template),
            Templates::Named(all) => all.iter().find(|it| it.name == "default").map(|it| it.template.as_str()),
        }
    }

    pub(crate) fn template(&self, folder: &Path) -> Result<String> {
        match self.own_template() {
            Some(template) => Ok(template.to_owned()),
            None if folder.join(TEMPLATE).exists() => text(&folder.join(TEMPLATE)),
            None => Err(no_template()),
        }
    }

    /// The tokens that begin and end a sequence. Each is empty if there is none.
    pub(crate) fn delimiters(&self) -> [&str; 2] {
        [&self.bos_token, &self.eos_token].map(|token| match token {
            Some(Token::Plain(content) | Token::Described { content }) => content.as_str(),
            None => "",
        })
    }
}

pub(crate) fn no_template() -> keelwork_core::Error {
    unsupported("it has no chat template, so it is not an instruct model")
}
