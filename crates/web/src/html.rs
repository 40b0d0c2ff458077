//! The readable text of an HTML page, in the manner of Markdown.
//!
//! `html5gum` tokenizes the page. The rest is one pass that builds no tree, so no nesting can make it slow or exhaust
//! the stack.
//!
//! The converter crates cannot serve pages that strangers write. On nested `<div>` tags, the time of `html2text` (0.17)
//! grows fourfold when the page doubles, and `htmd` (0.8) overflows a thread's stack at 1,000 of them in a debug build.
//! `nanohtml2text` (0.3) is fast, but it loses headings, lists and table rows, and shows hidden text.

use std::borrow::Cow;

use html5gum::{DefaultEmitter, StartTag, Token, Tokenizer};
use url::Url;

use crate::guard;

/// Lists nested deeper than this are indented no further.
const MAX_INDENT: usize = 8;

type Tag = StartTag<()>;

pub(crate) fn attribute<'a>(tag: &'a Tag, name: &str) -> Option<Cow<'a, str>> {
    tag.attributes.get(name.as_bytes()).map(|value| String::from_utf8_lossy(value))
}

/// The text of `html`, which came from `url`. It stops once the text is longer than `limit`.
pub(crate) fn readable(html: &str, url: &Url, limit: usize) -> String {
    let mut emitter = DefaultEmitter::default();
    emitter.naively_switch_states(true);
    let mut page = Page { base: Some(url.clone()), ..Page::default() };
    for token in Tokenizer::new_with_emitter(html, emitter).flatten() {
        match token {
            Token::StartTag(tag) => page.open(&String::from_utf8_lossy(&tag.name), &tag),
            Token::EndTag(tag) => page.close(&String::from_utf8_lossy(&tag.name)),
            Token::String(text) if page.skipped.is_none() => page.characters(&String::from_utf8_lossy(&text)),
            _ => {}
        }
        if page.text.len() > limit {
            break;
        }
    }
    page.text
}

/// What is owed between the text so far and the next word. The widest gap wins.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
enum Gap {
    #[default]
    None,
    Space,
    Cell,
    Line,
    Paragraph,
}

#[derive(Default)]
struct Page {
    text: String,
    base: Option<Url>,
    gap: Gap,
    /// What goes before the next word, such as a bullet. An element with no words leaves no trace.
    marker: String,
    /// The element whose content is skipped, and how many of that name are open.
    skipped: Option<(String, usize)>,
    link: Option<Link>,
    /// For each open list, the number of its next item if it is numbered.
    lists: Vec<Option<u64>>,
    preformatted: usize,
}

struct Link {
    href: String,
    has_words: bool,
}

impl Page {
    fn open(&mut self, name: &str, tag: &Tag) {
        if let Some((skipped, depth)) = &mut self.skipped {
            *depth += usize::from(skipped == name && !tag.self_closing);
            return;
        }
        if is_skipped(name, tag) {
            self.skipped = (!tag.self_closing).then(|| (name.to_owned(), 1));
            return;
        }
        self.separate(name);
        match name {
            "base" => self.base = attribute(tag, "href").and_then(|href| self.resolve(&href)).or(self.base.take()),
            "title" => self.marker = "Title: ".into(),
            "h1" | "h2" | "h3" | "h4" | "h5" | "h6" => self.marker = "#".repeat(name[1..].parse().unwrap_or(1)) + " ",
            "ul" => self.lists.push(None),
            "ol" => self.lists.push(attribute(tag, "start").and_then(|start| start.parse().ok()).or(Some(1))),
            "li" => self.item(),
            "a" => {
                self.end_link();
                let href = attribute(tag, "href").filter(|href| !href.starts_with('#'));
                self.link = href.map(|href| Link { href: href.into(), has_words: false });
            }
            "img" => {
                let alt = attribute(tag, "alt").filter(|alt| !alt.trim().is_empty());
                alt.inspect(|alt| self.characters(&format!("(image: {})", alt.trim())));
            }
            "br" if self.preformatted > 0 => self.text.push('\n'),
            "sup" => self.word("^"),
            "pre" => {
                if self.preformatted == 0 {
                    self.word("```\n");
                }
                self.preformatted += 1;
            }
            _ => {}
        }
    }

    fn close(&mut self, name: &str) {
        if let Some((skipped, depth)) = &mut self.skipped {
            *depth -= usize::from(skipped == name);
            self.skipped.take_if(|(_, depth)| *depth == 0);
            return;
        }
        match name {
            "a" => self.end_link(),
            "ul" | "ol" => drop(self.lists.pop()),
            "title" | "li" | "h1" | "h2" | "h3" | "h4" | "h5" | "h6" => self.marker.clear(),
            "pre" if self.preformatted > 0 => {
                self.preformatted -= 1;
                if self.preformatted == 0 {
                    self.text += if self.text.ends_with('\n') { "```" } else { "\n```" };
                }
            }
            // Only its start separates a cell, so that an empty one is counted once.
            "td" | "th" => return,
            _ => {}
        }
        self.separate(name);
    }

    /// Notes the gap that an edge of the element `name` makes.
    fn separate(&mut self, name: &str) {
        let gap = match name {
            _ if self.preformatted > 0 => Gap::None,
            "ul" | "ol" if !self.lists.is_empty() => Gap::Line,
            "p" | "title" | "h1" | "h2" | "h3" | "h4" | "h5" | "h6" | "ul" | "ol" | "dl" | "pre" | "table" | "hr"
            | "blockquote" | "figure" | "article" | "section" | "main" | "header" | "footer" | "aside" => {
                Gap::Paragraph
            }
            "br" | "div" | "li" | "tr" | "dt" | "dd" | "caption" | "figcaption" | "summary" | "details" | "address"
            | "form" | "fieldset" | "legend" | "center" => Gap::Line,
            "td" | "th" => {
                // An empty cell keeps its column.
                if self.gap == Gap::Cell {
                    self.text += " |";
                }
                Gap::Cell
            }
            "button" | "label" | "textarea" => Gap::Space,
            _ => Gap::None,
        };
        self.gap = self.gap.max(gap);
    }

    fn item(&mut self) {
        self.marker = "  ".repeat(self.lists.len().saturating_sub(1).min(MAX_INDENT));
        match self.lists.last_mut() {
            Some(Some(number)) => {
                self.marker += &format!("{number}. ");
                *number = number.saturating_add(1);
            }
            _ => self.marker += "- ",
        }
    }

    fn characters(&mut self, text: &str) {
        if self.preformatted > 0 {
            let is_first = self.text.ends_with("```\n");
            self.text += text.strip_prefix('\n').filter(|_| is_first).unwrap_or(text);
            return;
        }
        for (index, word) in text.split(char::is_whitespace).enumerate() {
            if index > 0 {
                self.gap = self.gap.max(Gap::Space);
            }
            if !word.is_empty() {
                self.word(word);
            }
        }
    }

    fn word(&mut self, word: &str) {
        self.text += match std::mem::take(&mut self.gap) {
            _ if self.text.is_empty() => "",
            Gap::None => "",
            Gap::Space => " ",
            Gap::Cell => " | ",
            Gap::Line => "\n",
            Gap::Paragraph => "\n\n",
        };
        self.text.extend(self.marker.drain(..));
        if let Some(link) = self.link.as_mut().filter(|link| !link.has_words) {
            link.has_words = true;
            self.text.push('[');
        }
        self.text += word;
    }

    fn end_link(&mut self) {
        if let Some(link) = self.link.take().filter(|link| link.has_words) {
            self.text += &self.resolve(&link.href).map_or("]".into(), |url| format!("]({url})"));
        }
    }

    fn resolve(&self, href: &str) -> Option<Url> {
        guard::parse(href, self.base.as_ref()).ok()
    }
}

fn is_skipped(name: &str, tag: &Tag) -> bool {
    match name {
        "script" | "style" | "template" | "noscript" | "iframe" | "svg" | "select" | "nav" => true,
        // Only elements that must have an end tag: without one, the rest of the page would be lost.
        "div" | "span" | "section" | "aside" | "ul" | "ol" | "table" | "form" | "button" | "a" => {
            attribute(tag, "hidden").is_some_and(|value| value != "until-found")
        }
        _ => false,
    }
}
