//! The `grep` tool: threads take runs of files in sorted order, and stop once enough is found.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::{io, thread};

use grep_matcher::Matcher;
use grep_regex::{RegexMatcher, RegexMatcherBuilder};
use grep_searcher::{BinaryDetection, Searcher, SearcherBuilder, Sink, SinkContext, SinkContextKind, SinkMatch};
use keelwork_core::{Error, Result, tool::ToolContext};
use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::Deserialize;

use super::{Stoppable, bounded, conclude, find::Glob, positive};
use crate::files::{Files, walk::Walk};
use crate::fs::{Kind, WorkspacePath};
use crate::text::{self, Loaded};

const MAX_MATCHES: usize = 100;
const MAX_CONTEXT: usize = 20;
const MAX_PATTERN_BYTES: usize = 16 << 10;
/// How much of a long line is shown.
const SHOWN_LINE_BYTES: usize = 500;
/// A file with a longer line counts as unreadable.
const MAX_LINE_BYTES: usize = 16 << 20;
const MAX_THREADS: usize = 8;
/// How many files a thread takes at a time.
const RUN: usize = 32;

#[derive(Deserialize, JsonSchema)]
pub(super) struct Arguments {
    pattern: String,
    path: Option<String>,
    glob: Option<String>,
    ignore_case: Option<bool>,
    literal: Option<bool>,
    context: Option<i64>,
}

pub(super) fn grep(files: &Files, arguments: Arguments, call: &ToolContext) -> Result<String> {
    let matcher = matcher(&arguments)?;
    let (start, kind) = files.existing(&arguments.path.unwrap_or_default())?;
    let glob = arguments.glob.filter(|glob| !glob.is_empty());
    let search = Search {
        files,
        call,
        matcher,
        glob: glob.map(|glob| Glob::new(files, &start, &glob, false)).transpose()?,
        context: positive(arguments.context).unwrap_or(0).min(MAX_CONTEXT),
        walk: Mutex::new((0, Walk::new(files, &start, kind, call.cancellation())?)),
        runs: Mutex::default(),
        matches: AtomicUsize::new(0),
        unreadable: AtomicUsize::new(0),
    };
    let threads = if kind == Kind::Folder { thread::available_parallelism().map_or(1, usize::from) } else { 1 };
    thread::scope(|scope| {
        for _ in 1..threads.min(MAX_THREADS) {
            // If no thread can be had, this one does the work.
            let _ = thread::Builder::new().spawn_scoped(scope, || search.work());
        }
        search.work();
    });
    let mut runs = search.runs.into_inner();
    runs.sort_unstable_by_key(|(place, _)| *place);
    let found = runs.into_iter().flat_map(|(_, found)| found);
    let text = bounded(found, MAX_MATCHES, "matches", "Narrow the pattern, the path or the glob.");
    let mut skipped = search.walk.into_inner().1.skipped;
    skipped.unreadable += search.unreadable.into_inner();
    if let Some(glob) = &search.glob {
        skipped = glob.relevant(skipped);
    }
    conclude(text, "No matches.", &skipped, call)
}

fn matcher(arguments: &Arguments) -> Result<RegexMatcher> {
    let invalid = |cause: String| Error::new("workspace.invalid_pattern", cause);
    if arguments.pattern.len() > MAX_PATTERN_BYTES {
        return Err(invalid(format!("the pattern is over {MAX_PATTERN_BYTES} bytes; shorten it")));
    }
    let mut builder = RegexMatcherBuilder::new();
    builder.case_insensitive(arguments.ignore_case == Some(true)).fixed_strings(arguments.literal == Some(true));
    // `$` matches before CRLF, while lines are still split at LF alone, which keeps the searcher on its fast path.
    builder.multi_line(true).crlf(true).line_terminator(Some(b'\n')).size_limit(10 << 20).dfa_size_limit(10 << 20);
    builder.build(&arguments.pattern).map_err(|cause| {
        invalid(format!("the pattern must be a regex for one line; correct it, or set literal to true: {cause}"))
    })
}

struct Search<'a> {
    files: &'a Files,
    call: &'a ToolContext,
    matcher: RegexMatcher,
    glob: Option<Glob<'a>>,
    context: usize,
    /// How many runs were taken, and the files that are left.
    walk: Mutex<(usize, Walk<'a>)>,
    /// Each run's place and matches. A run that is taken is finished, so the first matches are always among these.
    runs: Mutex<Vec<(usize, Vec<String>)>>,
    matches: AtomicUsize,
    unreadable: AtomicUsize,
}

impl Search<'_> {
    fn work(&self) {
        // A clone has its own scratch space, which the threads would otherwise contend for.
        let matcher = self.matcher.clone();
        let mut searcher = SearcherBuilder::new()
            .binary_detection(BinaryDetection::quit(0))
            .bom_sniffing(false)
            .heap_limit(Some(MAX_LINE_BYTES))
            .before_context(self.context)
            .after_context(self.context)
            .build();
        while let Some((place, run)) = self.next_run() {
            let mut found = Vec::new();
            for path in &run {
                let sink = Collector { search: self, path, found: &mut found, before: String::new() };
                if self.search_file(&mut searcher, &matcher, sink).is_err() {
                    self.unreadable.fetch_add(1, Relaxed);
                }
                if found.len() > MAX_MATCHES {
                    break;
                }
            }
            if !found.is_empty() {
                self.matches.fetch_add(found.len(), Relaxed);
                self.runs.lock().push((place, found));
            }
        }
    }

    fn search_file(&self, searcher: &mut Searcher, matcher: &RegexMatcher, sink: Collector<'_, '_>) -> io::Result<()> {
        let file = self.files.fs.open(sink.path).map_err(io::Error::other)?;
        let file = Loaded::from(Stoppable(file, self.call.cancellation()))?;
        if file.is_binary {
            return Ok(());
        }
        searcher.search_reader(matcher, file.into_text().1, sink)
    }

    fn next_run(&self) -> Option<(usize, Vec<WorkspacePath>)> {
        if self.matches.load(Relaxed) > MAX_MATCHES {
            return None;
        }
        let (taken, walk) = &mut *self.walk.lock();
        let files = walk.filter(|(_, kind)| *kind == Kind::File).map(|(path, _)| path);
        let wanted = files.filter(|path| self.glob.as_ref().is_none_or(|glob| glob.matches(path)));
        let run: Vec<_> = wanted.take(RUN).collect();
        *taken += 1;
        (!run.is_empty()).then_some((*taken, run))
    }

    /// A line without its ending or its secrets. Of a long one, the part around the first match.
    fn show(&self, line: &[u8]) -> String {
        let line = self.call.redact(text::lenient(line));
        let line = line.trim_end_matches(['\r', '\n']);
        if line.len() <= SHOWN_LINE_BYTES {
            return line.to_owned();
        }
        let at = self.matcher.find(line.as_bytes()).ok().flatten().map_or(0, |found| found.start());
        let start = line.floor_char_boundary(at.saturating_sub(SHOWN_LINE_BYTES / 4));
        let end = line.floor_char_boundary(start + SHOWN_LINE_BYTES);
        let mark = |cut: bool| if cut { "[…]" } else { "" };
        let mut shown = [mark(start > 0), &line[start..end], mark(end < line.len())].concat();
        let mut further = 0;
        let _ = self.matcher.find_iter(line.as_bytes(), |found| {
            further += usize::from(found.start() >= end);
            true
        });
        if further > 0 {
            shown += &format!(" [{further} more matches in this line are not shown. Use a narrower pattern.]");
        }
        shown
    }
}

/// Gathers one file's matches, each with its lines of context.
struct Collector<'a, 's> {
    search: &'a Search<'s>,
    path: &'a WorkspacePath,
    found: &'a mut Vec<String>,
    before: String,
}

impl Collector<'_, '_> {
    fn line(&self, mark: char, number: Option<u64>, line: &[u8]) -> String {
        format!("{}{mark}{}{mark}{}", self.path, number.unwrap_or(0), self.search.show(line))
    }
}

impl Sink for Collector<'_, '_> {
    type Error = io::Error;

    fn matched(&mut self, _: &Searcher, hit: &SinkMatch<'_>) -> io::Result<bool> {
        let line = self.line(':', hit.line_number(), hit.bytes());
        self.found.push(std::mem::take(&mut self.before) + &line);
        Ok(self.found.len() <= MAX_MATCHES)
    }

    fn context(&mut self, _: &Searcher, context: &SinkContext<'_>) -> io::Result<bool> {
        let line = self.line('-', context.line_number(), context.bytes());
        match (context.kind(), self.found.last_mut()) {
            (SinkContextKind::After, Some(last)) => last.extend(["\n", &line]),
            _ => self.before.extend([&line, "\n"]),
        }
        Ok(true)
    }
}
