//! Patterns, from JavaScript's dialect to `regex-lite`'s, within a limit on their memory.

use regex_lite::{Error, Regex, RegexBuilder};

/// Most patterns compile to less than this.
const SMALL_BYTES: usize = 16 << 10;
/// A counted repetition is written out, so `.{1,5000}` is large. A schema may have a few such.
const LARGE_BYTES: usize = 1 << 20;
const MAX_LARGE: usize = 16;

/// What JavaScript's `\s` and `\S` stand for, as items of a class.
const SPACES: &str = r"\t-\r \xA0\u1680\u2000-\u200A\u2028\u2029\u202F\u205F\u3000\uFEFF";
const OTHERS: &str = concat!(
    r"\x00-\x08\x0E-\x1F!-\x9F\xA1-\u167F\u1681-\u1FFF\u200B-\u2027\u202A-\u202E\u2030-\u205E\u2060-\u2FFF",
    r"\u3001-\uFEFE\uFF00-\x{10FFFF}"
);

#[derive(Debug)]
pub(super) struct Pattern {
    pub(super) text: String,
    regex: Regex,
}

impl Pattern {
    /// `large` counts the schema's large patterns.
    pub(super) fn new(text: &str, large: &mut usize) -> Result<Self, Error> {
        let translated = translate(text);
        let build = |limit| RegexBuilder::new(&translated).size_limit(limit).build();
        let regex = build(SMALL_BYTES).or_else(|error| {
            *large += 1;
            if *large > MAX_LARGE { Err(error) } else { build(LARGE_BYTES) }
        });
        Ok(Self { text: text.into(), regex: regex? })
    }

    pub(super) fn is_match(&self, text: &str) -> bool {
        self.regex.is_match(text)
    }
}

/// No group captures in the result, since matching takes memory for each such group in each state.
fn translate(mut rest: &str) -> String {
    let (mut out, mut in_class) = (String::new(), false);
    while let Some(first) = rest.chars().next() {
        rest = &rest[first.len_utf8()..];
        match (first, in_class) {
            ('\\', _) => {
                let escaped;
                (escaped, rest) = rest.split_at(rest.chars().next().map_or(0, char::len_utf8));
                match (escaped, in_class) {
                    ("s" | "S", true) => out += if escaped == "s" { SPACES } else { OTHERS },
                    ("s" | "S", false) => out.extend(["[", if escaped == "s" { "" } else { "^" }, SPACES, "]"]),
                    _ => out.extend(["\\", escaped]),
                }
            }
            ('[', false) if rest.starts_with("^]") => (out, rest) = (out + r"[\s\S]", &rest[2..]),
            ('[', false) if rest.starts_with(']') => (out, rest) = (out + r"[^\s\S]", &rest[1..]),
            ('[', false) | (']', true) => {
                in_class = !in_class;
                out.push(first);
            }
            ('[' | '&' | '~', true) => out.extend(['\\', first]),
            ('.', false) => out += r"[^\n\r\u2028\u2029]",
            ('(', false) => {
                let named =
                    rest.strip_prefix("?<").or(rest.strip_prefix("?P<")).filter(|it| !it.starts_with(['=', '!']));
                rest = named.and_then(|named| named.split_once('>')).map_or(rest, |(_, body)| body);
                out += if named.is_none() && rest.starts_with('?') { "(" } else { "(?:" };
            }
            _ => out.push(first),
        }
    }
    out
}
