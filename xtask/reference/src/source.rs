//! What the source of the published crates says of names, events and plugins.

use std::collections::{BTreeMap, BTreeSet};
use std::{fmt, fs, path::Path, sync::LazyLock};

use proc_macro2::{TokenStream, TokenTree};
use quote::ToTokens;
use regex::Regex;
use syn::{Attribute, Item, Lit};

use crate::Result;

/// The published crates' code, without its tests.
#[derive(Default)]
pub struct Source {
    /// Each string of dotted lower-case words, which any code or kind is, and the first file that has it.
    pub(crate) names: BTreeMap<String, String>,
    /// The names that are seen to be made into an error.
    pub(crate) raised: BTreeSet<String>,
    /// The rows of `event_kinds!`.
    pub(crate) core_kinds: Vec<CoreKind>,
    /// The ids of the plugins that take options.
    pub(crate) configurable: BTreeSet<String>,
    /// Each struct and enum, with its file.
    types: Vec<(String, Item)>,
}

pub(crate) struct CoreKind {
    pub(crate) name: String,
    pub(crate) payload: String,
    pub(crate) is_stored: bool,
}

impl Source {
    /// Reads the repository that this was built in.
    pub fn read() -> Result<Self> {
        let root = Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2).ok_or("there is no repository")?;
        let mut waiting = vec![root.join("conformance/src")];
        for folder in fs::read_dir(root.join("crates"))? {
            waiting.push(folder?.path().join("src"));
        }
        let mut files = BTreeSet::new();
        while let Some(path) = waiting.pop() {
            if path.is_dir() {
                for entry in fs::read_dir(path)? {
                    waiting.push(entry?.path());
                }
            } else if path.extension().is_some_and(|extension| extension == "rs") {
                files.insert(path);
            }
        }
        let mut source = Self::default();
        for path in files {
            source.add(&path.strip_prefix(root)?.to_string_lossy(), &fs::read_to_string(&path)?)?;
        }
        Ok(source)
    }

    /// Takes in the `code` of one file.
    pub fn add(&mut self, file: &str, code: &str) -> Result {
        let parsed = syn::parse_file(code).map_err(|cause| format!("{file} cannot be parsed: {cause}"))?;
        self.add_items(file, parsed.items);
        Ok(())
    }

    fn add_items(&mut self, file: &str, items: Vec<Item>) {
        for item in items {
            match item {
                Item::Mod(module) if module.attrs.iter().any(is_cfg_test) => {}
                Item::Mod(module) => self.add_items(file, module.content.unwrap_or_default().1),
                item => {
                    self.add_names(file, item.to_token_stream());
                    match &item {
                        Item::Struct(_) | Item::Enum(_) => self.types.push((file.into(), item)),
                        Item::Impl(block) => self.configurable.extend(configurable_plugin(block)),
                        Item::Macro(call) if call.mac.path.is_ident("event_kinds") => {
                            self.core_kinds.extend(core_kinds(call.mac.tokens.clone()));
                        }
                        _ => {}
                    }
                }
            }
        }
    }

    fn add_names(&mut self, file: &str, tokens: TokenStream) {
        static DOTTED: LazyLock<Regex> =
            LazyLock::new(|| Regex::new(r"^[a-z][a-z0-9_]*(\.[a-z][a-z0-9_]*)+$").expect("it is a pattern"));
        let mut words = [String::new(), String::new()];
        for token in tokens {
            match token {
                TokenTree::Ident(word) => words = [std::mem::take(&mut words[1]), word.to_string()],
                TokenTree::Group(group) => {
                    if matches!((&*words[0], &*words[1]), ("Error", "new" | "panicked") | ("Failure", "usage")) {
                        let code = group.stream().into_iter().next().and_then(string);
                        self.raised.extend(code.filter(|code| DOTTED.is_match(code)));
                    }
                    words = Default::default();
                    self.add_names(file, group.stream());
                }
                token => {
                    if let Some(name) = string(token).filter(|name| DOTTED.is_match(name)) {
                        self.names.entry(name).or_insert_with(|| file.into());
                    }
                }
            }
        }
    }

    /// The struct or enum called `name` in the crate of that folder, or else in core. A private struct comes last.
    pub(crate) fn find_type(&self, folder: &str, name: &str) -> Option<&Item> {
        let is_named = |item: &Item| match item {
            Item::Struct(it) => it.ident == name,
            Item::Enum(it) => it.ident == name,
            _ => false,
        };
        [&format!("crates/{folder}/"), "crates/core/"].into_iter().find_map(|prefix| {
            let found = self.types.iter().filter(|(file, item)| file.starts_with(prefix) && is_named(item));
            found.map(|(_, item)| item).min_by_key(|item| is_private(item))
        })
    }
}

impl fmt::Debug for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Source").finish_non_exhaustive()
    }
}

fn is_private(item: &Item) -> bool {
    matches!(item, Item::Struct(it) if matches!(it.vis, syn::Visibility::Inherited))
}

fn is_cfg_test(attribute: &Attribute) -> bool {
    attribute.meta.require_list().is_ok_and(|list| list.path.is_ident("cfg") && list.tokens.to_string() == "test")
}

/// The value of a string literal.
pub(crate) fn string(token: TokenTree) -> Option<String> {
    let TokenTree::Literal(literal) = token else { return None };
    if let Lit::Str(text) = Lit::new(literal) { Some(text.value()) } else { None }
}

/// The id in `manifest!("id")`, if `block` is a plugin's and its options are not `NoOptions`.
fn configurable_plugin(block: &syn::ItemImpl) -> Option<String> {
    static ID: LazyLock<Regex> = LazyLock::new(|| Regex::new(r#"manifest ! \("([^"]+)"\)"#).expect("it is a pattern"));
    let (_, implemented, _) = block.trait_.as_ref()?;
    if implemented.segments.last()?.ident != "Plugin" {
        return None;
    }
    let code = block.to_token_stream().to_string();
    (!code.contains("NoOptions")).then(|| Some(ID.captures(&code)?[1].to_owned()))?
}

/// Reads `stored { "kind" @ 1 => Variant(Payload), .. } live { .. }`.
fn core_kinds(tokens: TokenStream) -> Vec<CoreKind> {
    let (mut kinds, mut is_stored) = (Vec::new(), false);
    for token in tokens {
        let TokenTree::Group(rows) = token else {
            is_stored = token.to_string() == "stored";
            continue;
        };
        let mut name = None;
        for token in rows.stream() {
            let TokenTree::Group(payload) = token else {
                name = name.or(string(token));
                continue;
            };
            let payload = payload.stream().into_iter().filter(|it| matches!(it, TokenTree::Ident(_))).last();
            if let (Some(name), Some(payload)) = (name.take(), payload) {
                kinds.push(CoreKind { name, payload: payload.to_string(), is_stored });
            }
        }
    }
    kinds
}
