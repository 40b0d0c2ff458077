//! Recognising commands that destroy things, so that a person is asked first.
//!
//! This catches mistakes. It cannot see into a script file, a variable or another language: the sandbox is the
//! boundary.

mod syntax;

use std::fmt;

use syntax::SimpleCommand;

/// How deep one command line may be quoted in another.
const MAX_NESTING: usize = 6;
/// How many words after a wrapper are tried as the program that it runs, and how many wrappers may be chained.
const MAX_WRAPPER_WORDS: usize = 16;
/// How much text is taken apart for one command, all nesting counted.
const MAX_BYTES: usize = 1 << 20;

const KEYWORDS: &str = "! { } if then elif else while until do coproc";
/// These run the command that follows their own options.
const WRAPPERS: &str = "sudo doas env command builtin exec nice ionice nohup setsid stdbuf time timeout xargs parallel \
    busybox chroot flock docker podman kubectl npx uv poetry bundle";
const SHELLS: &str = "sh bash dash zsh ksh fish su";
/// These join their arguments into a command line.
const EVALUATORS: &str = "eval ssh watch trap";
const WIPERS: &str = "mkfs mke2fs mkswap newfs wipefs blkdiscard shred fdisk sfdisk sgdisk gdisk parted";
const DATABASE_CLIENTS: &str = "psql pgcli mysql mariadb sqlite3 duckdb sqlcmd clickhouse clickhouse-client cqlsh \
    cockroach mongo mongosh redis-cli valkey-cli mysqladmin";
const DATABASE_OBJECTS: &str = "table database schema index view materialized sequence function procedure trigger type \
    role user owned extension column constraint keyspace temporary if";
/// What has a rule of its own below.
const OTHERS: &str = "rm rimraf find rsync dd tee diskutil git dropdb dropuser";

/// What a command would do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Harm {
    RecursiveDelete,
    DiskWipe,
    ForcePush,
    DiscardsWork,
    DropsData,
    Unreadable,
}

impl fmt::Display for Harm {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::RecursiveDelete => "deletes files recursively",
            Self::DiskWipe => "wipes a disk or a file",
            Self::ForcePush => "force-pushes, or deletes a remote branch",
            Self::DiscardsWork => "discards work that is not committed",
            Self::DropsData => "drops or empties database objects",
            Self::Unreadable => "is too deeply nested or too long to check",
        })
    }
}

/// The first harm that `script` would do when given `stdin`.
pub(crate) fn recognise(script: &str, stdin: Option<&str>) -> Option<Harm> {
    Scan { budget: MAX_BYTES }.script(script, stdin.as_slice(), 0)
}

fn among(list: &str, name: &str) -> bool {
    list.split(' ').any(|known| known == name)
}

/// The texts that may arrive on a command's standard input.
type Input<'a> = [&'a str];

struct Scan {
    /// How many more bytes may be looked at, so that no nesting makes the check slow.
    budget: usize,
}

impl Scan {
    fn spend(&mut self, bytes: usize) -> bool {
        self.budget = self.budget.saturating_sub(bytes + 1);
        self.budget > 0
    }

    fn script(&mut self, script: &str, stdin: &Input<'_>, nesting: usize) -> Option<Harm> {
        let readable = nesting <= MAX_NESTING && self.spend(script.len());
        let Some(commands) = readable.then(|| syntax::commands(script)).flatten() else {
            return Some(Harm::Unreadable);
        };
        commands.chunk_by(|a, b| a.pipeline == b.pipeline).find_map(|pipeline| {
            if !self.spend(stdin.len()) {
                return Some(Harm::Unreadable);
            }
            let mut input = stdin.to_vec();
            pipeline.iter().find_map(|command: &SimpleCommand| {
                input.extend(command.input.iter().map(String::as_str));
                let words = unprefixed(&command.words);
                let overwrites = command.targets.iter().any(|target| is_disk(target)).then_some(Harm::DiskWipe);
                let harm = overwrites.or_else(|| self.command(words, &input, nesting));
                if let Some((_, printed)) = words.split_first().filter(|(first, _)| among("echo printf", name(first))) {
                    input.extend(printed.iter().map(String::as_str));
                }
                harm
            })
        })
    }

    fn command(&mut self, words: &[String], input: &Input<'_>, nesting: usize) -> Option<Harm> {
        let (program, arguments) = words.split_first()?;
        if nesting > MAX_NESTING + MAX_WRAPPER_WORDS || !self.spend(words.len()) {
            return Some(Harm::Unreadable);
        }
        let has = |word: &str| arguments.iter().any(|argument| argument == word);
        match name(program) {
            "rm" => has_flag(arguments, "rR", "--recursive").then_some(Harm::RecursiveDelete),
            "rimraf" => Some(Harm::RecursiveDelete),
            "rsync" => arguments.iter().any(|word| word.starts_with("--del")).then_some(Harm::RecursiveDelete),
            "find" if has("-delete") => Some(Harm::RecursiveDelete),
            "find" => arguments.split(|word| among("-exec -execdir -ok -okdir", word)).skip(1).find_map(|run| {
                let deletes = run.first().is_some_and(|program| among("rm unlink", name(program)));
                deletes.then_some(Harm::RecursiveDelete).or_else(|| self.command(run, input, nesting + 1))
            }),
            "dd" => {
                arguments.iter().any(|word| word.strip_prefix("of=").is_some_and(is_disk)).then_some(Harm::DiskWipe)
            }
            "tee" => arguments.iter().any(|word| is_disk(word)).then_some(Harm::DiskWipe),
            "diskutil" => arguments.first()?.to_lowercase().contains("erase").then_some(Harm::DiskWipe),
            "git" => git(arguments),
            "dropdb" | "dropuser" => Some(Harm::DropsData),
            "mysqladmin" => has("drop").then_some(Harm::DropsData),
            "command" if has_flag(&arguments[..arguments.len().min(1)], "vV", "") => None,
            name if among(WIPERS, name) => (!has("-l") && !has("--help")).then_some(Harm::DiskWipe),
            name if among(DATABASE_CLIENTS, name) => {
                arguments.iter().map(String::as_str).chain(input.iter().copied()).find_map(|text| {
                    if self.spend(text.len() / 16) {
                        drops(text).then_some(Harm::DropsData)
                    } else {
                        Some(Harm::Unreadable)
                    }
                })
            }
            name if among(EVALUATORS, name) => (0..arguments.len().min(MAX_WRAPPER_WORDS))
                .filter(|&skipped| starts_known(&arguments[skipped]) || skipped + 1 == arguments.len())
                .find_map(|skipped| self.script(&arguments[skipped..].join(" "), input, nesting + 1)),
            name if among(SHELLS, name) => {
                match arguments.iter().position(|word| has_flag(std::slice::from_ref(word), "c", "--command")) {
                    Some(flag) => {
                        let script = arguments[flag + 1..].iter().find(|word| !word.starts_with('-'))?;
                        self.script(script, input, nesting + 1)
                    }
                    None => input.iter().find_map(|text| self.script(text, &[], nesting + 1)),
                }
            }
            // Which of a wrapper's options take a value is not known, so its command starts at the first known name.
            name if among(WRAPPERS, name) => {
                let mut candidates = arguments.iter().take(MAX_WRAPPER_WORDS);
                let start = candidates.position(|word| is_known(self::name(word)) || among("echo grep", word))?;
                self.command(&arguments[start..], input, nesting + 1)
            }
            _ => None,
        }
    }
}

/// The words from the program's name on.
fn unprefixed(words: &[String]) -> &[String] {
    let words =
        if words.first().is_some_and(|first| first == "function") { &words[words.len().min(2)..] } else { words };
    let is_name = |name: &str| name.chars().all(|c| c.is_alphanumeric() || c == '_' || c == '+');
    let prefix = |word: &&String| among(KEYWORDS, word) || word.split_once('=').is_some_and(|(name, _)| is_name(name));
    &words[words.iter().take_while(prefix).count()..]
}

/// A program without its folder, and `mkfs` without its kind.
fn name(program: &str) -> &str {
    let name = program.rsplit('/').next().unwrap_or(program);
    if name.starts_with("mkfs.") { "mkfs" } else { name }
}

fn is_known(name: &str) -> bool {
    [WRAPPERS, SHELLS, EVALUATORS, WIPERS, DATABASE_CLIENTS, OTHERS].iter().any(|list| among(list, name))
}

/// Whether `text` could be where a command line starts: it has several words, or is a known program.
fn starts_known(text: &str) -> bool {
    text.contains(' ') || is_known(name(text))
}

/// Whether one of the letters `short` is among the options, or `long` or an abbreviation of it.
fn has_flag(arguments: &[String], short: &str, long: &str) -> bool {
    arguments.iter().take_while(|word| *word != "--").any(|word| match word.strip_prefix('-') {
        Some(rest) if rest.starts_with('-') => long.starts_with(word.as_str()),
        Some(letters) => letters.contains(|letter| short.contains(letter)),
        None => false,
    })
}

fn is_disk(path: &str) -> bool {
    let kinds = "sd hd vd xvd nvme mmcblk disk rdisk loop md dm- mapper/";
    path.strip_prefix("/dev/").is_some_and(|device| kinds.split(' ').any(|kind| device.starts_with(kind)))
}

fn git(mut arguments: &[String]) -> Option<Harm> {
    while let Some(option) = arguments.first().filter(|word| word.starts_with('-')) {
        arguments = arguments.get(if among("-C -c --git-dir --work-tree --namespace", option) { 2 } else { 1 }..)?;
    }
    let (action, rest) = arguments.split_first()?;
    let dry = has_flag(rest, "n", "--dry-run");
    let forces =
        |word: &String| word.starts_with(['+', ':']) || word.starts_with("--force") || among("--mirror --prune", word);
    match action.as_str() {
        "push" if !dry && (has_flag(rest, "fd", "--delete") || rest.iter().any(forces)) => Some(Harm::ForcePush),
        "clean" if !dry && has_flag(rest, "f", "--force") => Some(Harm::RecursiveDelete),
        "reset" if has_flag(rest, "", "--hard") => Some(Harm::DiscardsWork),
        _ => None,
    }
}

/// Whether a database client's `statements` drop or empty something.
fn drops(statements: &str) -> bool {
    let code = sql_code(statements).to_lowercase();
    let code = code.strip_prefix("-e").or(code.strip_prefix("-c")).unwrap_or(&code);
    let words: Vec<_> = code.split(|c: char| !c.is_alphanumeric() && c != '_').filter(|w| !w.is_empty()).collect();
    let drops_object = |pair: &[&str]| pair[0] == "drop" && among(DATABASE_OBJECTS, pair[1]);
    words.windows(2).any(drops_object)
        || words.iter().any(|word| among("flushall flushdb dropdatabase", word))
        || code.split([';', '=', '\n']).any(|statement| statement.split_whitespace().next() == Some("truncate"))
        || code.contains(".drop(")
}

/// `statements` without their string literals and line comments.
fn sql_code(mut statements: &str) -> String {
    let mut code = String::new();
    while let Some(c) = statements.chars().next() {
        let end = if c == '\'' { Some('\'') } else { statements.starts_with("-- ").then_some('\n') };
        let rest = &statements[c.len_utf8()..];
        statements = end.map_or(rest, |end| rest.split_once(end).map_or("", |(_, after)| after));
        code.push(end.unwrap_or(c));
    }
    code
}
