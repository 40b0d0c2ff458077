//! Splitting a command line into pipelines, commands and words, as Bash would, but without expanding anything.
//!
//! It takes any input, in linear time, and never fails on bad syntax: Bash runs the lines before an error.

/// How deep substitutions may nest.
const MAX_DEPTH: usize = 24;

/// One command, with quotes removed. An expansion stands in its word as `$`.
#[derive(Debug, Default)]
pub(super) struct SimpleCommand {
    pub(super) words: Vec<String>,
    /// Where output is redirected to.
    pub(super) targets: Vec<String>,
    /// Here-documents and here-strings.
    pub(super) input: Vec<String>,
    /// Commands that are joined by pipes share this.
    pub(super) pipeline: usize,
}

/// Every command of `script`, those in substitutions included. `None` if they nest too deep.
pub(super) fn commands(script: &str) -> Option<Vec<SimpleCommand>> {
    let mut parser = Parser { rest: script, commands: Vec::new(), pipelines: 0, depth: 0 };
    parser.list(None)?;
    parser.commands.sort_by_key(|command| command.pipeline);
    Some(parser.commands)
}

struct Parser<'a> {
    rest: &'a str,
    commands: Vec<SimpleCommand>,
    pipelines: usize,
    depth: usize,
}

/// A here-document whose body starts on the next line.
struct HereDocument {
    command: usize,
    delimiter: String,
    expands: bool,
}

impl Parser<'_> {
    fn next(&mut self) -> Option<char> {
        let c = self.rest.chars().next()?;
        self.rest = &self.rest[c.len_utf8()..];
        Some(c)
    }

    fn eat(&mut self, token: &str) -> bool {
        self.rest.strip_prefix(token).map(|rest| self.rest = rest).is_some()
    }

    fn eat_any(&mut self, tokens: &[&str]) -> bool {
        tokens.iter().any(|token| self.eat(token))
    }

    /// Starts a command, in the pipeline of the command `after` or in a new one.
    fn start(&mut self, after: Option<usize>) -> usize {
        self.pipelines += 1;
        let pipeline = after.map_or(self.pipelines, |after| self.commands[after].pipeline);
        self.commands.push(SimpleCommand { pipeline, ..SimpleCommand::default() });
        self.commands.len() - 1
    }

    /// Reads commands up to `end`.
    fn list(&mut self, end: Option<char>) -> Option<()> {
        self.depth = Some(self.depth + 1).filter(|depth| *depth <= MAX_DEPTH)?;
        let mut at = self.start(None);
        let mut pending = Vec::new();
        let mut open = 0usize;
        while let Some(c) = self.rest.chars().next() {
            if Some(c) == end && open == 0 {
                self.next();
                break;
            } else if self.eat_any(&[" ", "\t", "\\\n"]) {
            } else if c == '#' {
                self.rest = &self.rest[self.rest.find('\n').unwrap_or(self.rest.len())..];
            } else if self.eat_any(&["<(", ">("]) {
                self.list(Some(')'))?;
            } else if self.eat("((") {
                open += 2;
                self.arithmetic(&mut open)?;
            } else if self.eat("<<<") {
                let text = self.operand(end)?;
                self.commands[at].input.push(text);
            } else if self.eat_any(&["<<-", "<<"]) {
                let before = self.rest;
                let delimiter = self.operand(end)?;
                let expands = !before[..before.len() - self.rest.len()].contains(['\'', '"', '\\']);
                pending.push(HereDocument { command: at, delimiter, expands });
            } else if self.eat_any(&["&>>", "&>", ">>", ">|", ">&", "<>", ">"]) {
                let target = self.operand(end)?;
                self.commands[at].targets.push(target);
            } else if self.eat_any(&["<&", "<"]) {
                self.operand(end)?;
            } else if self.eat("\n") {
                pending.drain(..).try_for_each(|document| self.document(document))?;
                // After a pipe, the command may be on the next line.
                if !self.commands[at].words.is_empty() {
                    at = self.start(None);
                }
            } else if self.eat_any(&["||", "&", ";", "(", ")"]) {
                open = (open + usize::from(c == '(')).saturating_sub(usize::from(c == ')'));
                at = self.start(None);
            } else if self.eat_any(&["|&", "|"]) {
                at = self.start(Some(at));
            } else {
                let word = self.word(end.filter(|_| open == 0))?;
                let descriptor = self.rest.starts_with(['<', '>']) && word.bytes().all(|byte| byte.is_ascii_digit());
                self.commands[at].words.extend((!descriptor).then_some(word));
            }
        }
        self.depth -= 1;
        Some(())
    }

    /// Passes over arithmetic, in which `<<` is a shift. If it turns out to be two subshells, `open` says how many
    /// are still open.
    fn arithmetic(&mut self, open: &mut usize) -> Option<()> {
        let plain = |c: char| c.is_ascii_alphanumeric() || " _$+-*/%<>=!^?:,".contains(c);
        let (inside, after) = self.rest.split_at(self.rest.find(|c| !plain(c)).unwrap_or(self.rest.len()));
        if let Some(after) = after.strip_prefix("))").filter(|_| inside.contains("<<")) {
            self.rest = after;
            *open = open.checked_sub(2)?;
        }
        Some(())
    }

    fn operand(&mut self, end: Option<char>) -> Option<String> {
        self.rest = self.rest.trim_start_matches([' ', '\t']);
        self.word(end)
    }

    fn word(&mut self, end: Option<char>) -> Option<String> {
        let mut word = String::new();
        while let Some(c) = self.rest.chars().next().filter(|c| !" \t\n;&|()<>".contains(*c) && Some(*c) != end) {
            self.next();
            match c {
                '\\' => word.extend(self.next().filter(|c| *c != '\n')),
                '\'' => word.extend(std::iter::from_fn(|| self.next().filter(|c| *c != '\''))),
                '"' => self.quoted(Some('"'), &mut word)?,
                '$' if self.eat("'") => self.escaped(&mut word),
                _ => self.expansion(c, &mut word)?,
            }
        }
        Some(word)
    }

    fn escaped(&mut self, word: &mut String) {
        while let Some(c) = self.next().filter(|c| *c != '\'') {
            let c = if c == '\\' { self.next().map(|c| if c == 'n' { '\n' } else { c }) } else { Some(c) };
            word.extend(c);
        }
    }

    fn quoted(&mut self, end: Option<char>, word: &mut String) -> Option<()> {
        while let Some(c) = self.next().filter(|c| Some(*c) != end) {
            match c {
                '\\' if self.rest.starts_with(['"', '\\', '$', '`']) => word.extend(self.next()),
                _ => self.expansion(c, word)?,
            }
        }
        Some(())
    }

    /// Adds `c` to `word`, and reads the commands of the substitution that it opens, if any.
    fn expansion(&mut self, c: char, word: &mut String) -> Option<()> {
        word.push(if c == '`' { '$' } else { c });
        match c {
            '`' => self.list(Some('`')),
            '$' if self.eat("((") => {
                let mut open = 2;
                self.arithmetic(&mut open)?;
                (0..open).try_for_each(|_| self.list(Some(')')))
            }
            '$' if self.eat("(") => self.list(Some(')')),
            _ => Some(()),
        }
    }

    fn document(&mut self, HereDocument { command, delimiter, expands }: HereDocument) -> Option<()> {
        let lines = self.rest.split_inclusive('\n');
        let length = lines.take_while(|line| line.trim_matches(['\t', '\n']) != delimiter).map(str::len).sum();
        let (body, after) = self.rest.split_at(length);
        if expands {
            self.rest = body;
            self.quoted(None, &mut String::new())?;
        }
        self.commands[command].input.push(body.to_owned());
        self.rest = after.split_once('\n').map_or("", |(_, rest)| rest);
        Some(())
    }
}
