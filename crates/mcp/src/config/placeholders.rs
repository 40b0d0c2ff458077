//! The ways other than `${NAME}` in which JSON files write a variable. Each is rewritten or refused.
//!
//! `$NAME` is refused. Some programs expand it and others do not, so either guess could send a server a wrong password.

use super::ServerOptions;

pub(super) fn rewrite_all(server: &mut ServerOptions) -> Result<(), String> {
    let mut is_script = false;
    for word in &mut server.command {
        // In a script, `$NAME` is for the shell to expand.
        *word = if is_script { rewrite_braces(word, "args")? } else { rewrite(word, "command` or `args")? };
        is_script = is_script_flag(word);
    }
    for (key, value) in [("cwd", &mut server.cwd), ("url", &mut server.url)] {
        *value = value.as_deref().map(|text| rewrite(text, key)).transpose()?;
    }
    for (key, table) in [("env", &mut server.env), ("headers", &mut server.headers)] {
        for value in table.values_mut() {
            *value = rewrite(value, key)?;
        }
    }
    Ok(())
}

/// An error names `key` and never quotes `text`, which may be a secret.
pub(super) fn rewrite(text: &str, key: &str) -> Result<String, String> {
    if has_bare_variable(text) {
        return Err(format!(
            "`{key}` has a variable with no braces; write `${{NAME}}` for a variable, or `${{$}}` for a literal `$`"
        ));
    }
    rewrite_braces(text, key)
}

/// Turns `{env:NAME}` into `${env:NAME}`, and refuses `{file:path}`.
fn rewrite_braces(text: &str, key: &str) -> Result<String, String> {
    let mut rewritten = String::new();
    let mut rest = text;
    while let Some((before, after)) = rest.split_once('{') {
        rewritten += before;
        rest = after;
        if !before.ends_with('$') {
            if is_placeholder(after, "file:", |letter| is_in_name(letter) || "~./-".contains(letter)) {
                return Err(format!(
                    "`{key}` has `{{file:...}}`, which is not supported; use `envFile` or `${{NAME}}`"
                ));
            }
            if is_placeholder(after, "env:", is_in_name) {
                rewritten.push('$');
            }
        }
        rewritten.push('{');
    }
    Ok(rewritten + rest)
}

/// Whether `text` starts with `prefix`, some letters that are `allowed`, and a `}`.
fn is_placeholder(text: &str, prefix: &str, allowed: impl Fn(char) -> bool) -> bool {
    text.strip_prefix(prefix)
        .is_some_and(|rest| !rest.starts_with('}') && rest.trim_start_matches(allowed).starts_with('}'))
}

/// Whether a word of `text` is `$` and a name in capitals. Any other dollar, as in `pa$SWORD` or `$2b$10`, is literal.
fn has_bare_variable(text: &str) -> bool {
    let mut words = text.split(|letter: char| letter != '$' && !is_in_name(letter));
    words.any(|word| word.strip_prefix('$').is_some_and(is_in_capitals))
}

fn is_in_capitals(name: &str) -> bool {
    name.starts_with(|letter: char| letter.is_ascii_uppercase())
        && name.chars().all(|letter| is_in_name(letter) && !letter.is_ascii_lowercase())
}

fn is_in_name(letter: char) -> bool {
    letter.is_ascii_alphanumeric() || letter == '_'
}

/// Whether `word` is `-c`, alone or after other short flags, as in `bash -lc`.
fn is_script_flag(word: &str) -> bool {
    let others = word.strip_prefix('-').and_then(|flags| flags.strip_suffix('c'));
    others.is_some_and(|flags| flags.chars().all(|flag| flag.is_ascii_alphabetic()))
}
