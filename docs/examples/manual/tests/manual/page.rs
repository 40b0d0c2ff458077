//! A page of Markdown, split into its prose and its fenced blocks.

use std::fs;
use std::path::{Path, PathBuf};

pub(crate) struct Page {
    /// Relative to the repository's root.
    pub(crate) path: PathBuf,
    /// The lines outside fenced blocks.
    pub(crate) prose: Vec<String>,
    pub(crate) blocks: Vec<Block>,
}

pub(crate) struct Block {
    /// The page and line of the opening fence.
    pub(crate) place: String,
    /// What follows the opening fence, such as `rust,no_run`.
    pub(crate) tag: String,
    pub(crate) code: String,
}

pub(crate) fn root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../..")
}

impl Page {
    pub(crate) fn all() -> impl Iterator<Item = Self> {
        example_manual::PAGES.iter().map(Self::read)
    }

    pub(crate) fn read(path: impl AsRef<Path>) -> Self {
        Self::parse(&path, &fs::read_to_string(root().join(&path)).unwrap())
    }

    /// The prose, cut at each backtick: text and code take turns, starting with text.
    fn spans(&self) -> Vec<String> {
        self.prose.join("\n").split('`').map(String::from).collect()
    }

    /// The prose without its code spans.
    pub(crate) fn text(&self) -> String {
        self.spans().into_iter().step_by(2).collect()
    }

    pub(crate) fn code_spans(&self) -> Vec<String> {
        self.spans().into_iter().skip(1).step_by(2).collect()
    }

    pub(crate) fn parse(path: impl AsRef<Path>, text: &str) -> Self {
        let mut page = Self { path: path.as_ref().into(), prose: Vec::new(), blocks: Vec::new() };
        let mut lines = text.lines().zip(1..);
        while let Some((line, number)) = lines.next() {
            let Some(fence) = ["```", "~~~"].into_iter().find(|fence| line.trim_start().starts_with(fence)) else {
                page.prose.push(line.into());
                continue;
            };
            let inside = lines.by_ref().map(|(line, _)| line).take_while(|line| line.trim() != fence);
            page.blocks.push(Block {
                place: format!("{}:{number}", page.path.display()),
                tag: line.trim()[fence.len()..].into(),
                code: inside.collect::<Vec<_>>().join("\n"),
            });
        }
        page
    }
}
