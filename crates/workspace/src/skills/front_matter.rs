//! Reading a `SKILL.md` as people write it.
//!
//! A YAML parser cannot serve, because such files are often not YAML. `yaml-rust2` (0.13) refuses
//! `description: Use when: tax time`, and the whole file for an `argument-hint: [a] [b]` that we do not even use. It cuts
//! `Fill in form #12` after `form`. Only four plain values are needed, so this reads top-level `key: value` entries in
//! each of YAML's scalar styles, and ignores the rest.

/// The most characters of a description, as the Agent Skills layout has it.
const MAX_DESCRIPTION_CHARS: usize = 1024;

/// A line, from 1, and what is wrong there.
pub(super) type Fault = (usize, String);

pub(super) struct SkillFile {
    pub(super) name: Option<String>,
    pub(super) description: String,
    pub(super) always_on: bool,
    pub(super) is_manual: bool,
    pub(super) instructions: String,
}

/// One top-level key with the lines of its value.
struct Entry<'a> {
    line: usize,
    key: String,
    first: &'a str,
    rest: Vec<&'a str>,
}

/// The text, with LF line ends.
pub(super) fn decode(bytes: &[u8]) -> Result<String, Fault> {
    let decoded = keelwork_support::text::decode(bytes, None);
    match decoded.first_bad_line() {
        Some(line) => Err((line, "this is not UTF-8 text; save the file as UTF-8".into())),
        None => Ok(decoded.text.replace("\r\n", "\n").replace('\r', "\n")),
    }
}

pub(super) fn parse(text: &str) -> Result<SkillFile, Fault> {
    let lines: Vec<_> = text.lines().collect();
    let open = lines.iter().position(|line| !line.trim().is_empty()).unwrap_or(0);
    if lines.get(open).is_none_or(|line| line.trim() != "---") {
        return Err((open + 1, "it has no front matter; begin it with `---`, `description: ...` and `---`".into()));
    }
    let close = (open + 1..lines.len()).find(|index| matches!(lines[*index].trim_end(), "---" | "..."));
    let close = close.ok_or((open + 1, "the front matter is never closed; end it with a line `---`".to_owned()))?;
    let entries = entries(&lines[open + 1..close], open + 2);

    let value = |key: &str| -> Result<Option<(usize, String)>, Fault> {
        let mut found = entries.iter().filter(|entry| entry.key == key);
        let Some(entry) = found.next() else { return Ok(None) };
        match found.next() {
            Some(again) => Err((again.line, format!("`{key}` is given twice; keep one"))),
            None => Ok(Some((entry.line, scalar(entry))).filter(|(_, text)| !text.is_empty())),
        }
    };
    let missing = (open + 1, "it has no `description`; add one that says when to use the skill".to_owned());
    let (line, description) = value("description")?.ok_or(missing)?;
    if description.chars().count() > MAX_DESCRIPTION_CHARS {
        return Err((line, format!("the description has over {MAX_DESCRIPTION_CHARS} characters; shorten it")));
    }
    let switch = |key: &str| match value(key)? {
        None => Ok(false),
        Some((line, text)) => match text.to_lowercase().as_str() {
            "true" | "yes" | "on" | "1" => Ok(true),
            "false" | "no" | "off" | "0" => Ok(false),
            _ => Err((line, format!("`{key}` is neither `true` nor `false`"))),
        },
    };
    let always_on = switch("always-on")?;
    let is_manual = switch("disable-model-invocation")?;
    if always_on && is_manual {
        return Err((open + 1, "it has both `always-on` and `disable-model-invocation`; keep one".into()));
    }
    let name = value("name")?.map(|(_, name)| name);
    let instructions = lines[close + 1..].join("\n");
    Ok(SkillFile { name, description, always_on, is_manual, instructions })
}

fn entries<'a>(lines: &[&'a str], first_line: usize) -> Vec<Entry<'a>> {
    let indent = |line: &str| line.len() - line.trim_start().len();
    let has_content = |line: &&&str| !line.trim().is_empty() && !line.trim_start().starts_with('#');
    let margin = lines.iter().find(has_content).map_or(0, |line| indent(line));
    let mut entries: Vec<Entry<'a>> = Vec::new();
    for (index, line) in lines.iter().enumerate() {
        let is_top = indent(line) <= margin;
        let pair = line.split_once(':').map(|(key, value)| (key.trim().trim_matches(['"', '\'']), value.trim()));
        match (pair.filter(|(key, _)| is_top && is_key(key)), entries.last_mut()) {
            (Some((key, first)), _) => {
                let key = key.to_lowercase().replace('_', "-");
                entries.push(Entry { line: first_line + index, key, first, rest: Vec::new() });
            }
            // Only a description is long enough to be wrapped with no indentation.
            (None, Some(entry)) if !is_top || (entry.key == "description" && !line.trim_start().starts_with('#')) => {
                entry.rest.push(line.trim());
            }
            (None, _) => {}
        }
    }
    entries
}

/// `Allowed Tools:` is a key, and `Use when:` is prose.
fn is_key(key: &str) -> bool {
    let is_word = |word: &str| word.chars().all(|c| c.is_alphanumeric() || matches!(c, '-' | '_' | '.'));
    let is_title = key.split(' ').all(|word| word.starts_with(char::is_uppercase) && is_word(word));
    !key.is_empty() && (is_word(key) || is_title)
}

/// The value on one line, however it was folded or quoted.
fn scalar(entry: &Entry<'_>) -> String {
    let header = without_comment(entry.first);
    let is_block = header.starts_with(['>', '|']) && header[1..].chars().all(|c| matches!(c, '+' | '-' | '1'..='9'));
    let lines = (!is_block).then_some(entry.first).into_iter().chain(entry.rest.iter().copied());
    let text = lines.clone().collect::<Vec<_>>().join(" ");
    let text = match unquote(text.trim()) {
        _ if is_block => text,
        Some(inside) => inside,
        None if entry.key != "description" => text.split(" #").next().unwrap_or_default().to_owned(),
        None => lines.map(without_comment).collect::<Vec<_>>().join(" "),
    };
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}

/// YAML would also cut at `form #12`, which nobody means. A comment's `#` stands alone.
fn without_comment(line: &str) -> &str {
    if line.starts_with("# ") { "" } else { line.split_once(" # ").map_or(line, |(value, _)| value).trim_end() }
}

/// The content of `text`, if all of it but a comment is in one pair of quotes.
fn unquote(text: &str) -> Option<String> {
    let quote = text.chars().next().filter(|c| matches!(c, '"' | '\''))?;
    let closes =
        |(at, _): &(usize, &str)| *at > 0 && (text.len() == at + 1 || text[at + 1..].trim_start().starts_with('#'));
    let (end, _) = text.match_indices(quote).find(closes)?;
    Some(match quote {
        '"' => serde_json::from_str(&text[..=end]).unwrap_or_else(|_| text[1..end].to_owned()),
        _ => text[1..end].replace("''", "'"),
    })
}
