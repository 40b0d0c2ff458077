//! Turning doc comments into the text of a page.

use std::sync::LazyLock;

use regex::Regex;

pub(crate) const NOTICE: &str = "<!-- Written by `cargo xtask docs`, from the code and xtask/reference. -->";

/// A doc comment on one line, without its links, which only rustdoc could follow.
pub(crate) fn prose(doc: &str) -> String {
    static LINK: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"\[([^\[\]]+)\]\([^()]+\)|\[(`[^`]+`)\]").expect("it is a pattern"));
    LINK.replace_all(&doc.split_whitespace().collect::<Vec<_>>().join(" "), "$1$2").into_owned()
}

pub(crate) fn table<const N: usize>(heads: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> String {
    let line = |cells: [String; N]| format!("| {} |\n", cells.map(|cell| cell.replace('|', "\\|")).join(" | "));
    [heads.map(String::from), ["---"; N].map(String::from)].into_iter().chain(rows).map(line).collect()
}
