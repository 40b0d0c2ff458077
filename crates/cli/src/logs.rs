//! The command's log: a line on stderr for each event that `RUST_LOG` asks for.
//!
//! Only Keelwork's own events are logged. Spans may hold captured content, and nobody has checked what other libraries
//! put in their events.

use std::io::{self, Write};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::sync::{Arc, OnceLock};
use std::{env, fmt::Debug, thread, time::Duration};

use keelwork::Timestamp;
use serde_json::{Value, json};
use tracing::field::{Field, Visit};
use tracing::{Event, Level, Metadata, Subscriber, level_filters::LevelFilter};
use tracing_subscriber::filter::{Targets, filter_fn};
use tracing_subscriber::{Layer, layer::Context, registry::LookupSpan};

use crate::terminal::{Console, Tone, shield};

const FILTER: &str = "RUST_LOG";
const FORMAT: &str = "KEELWORK_LOG_FORMAT";
/// The most lines that wait for stderr. Later ones are dropped, so that a reader who stalls slows no turn.
const MAX_WAITING: usize = 4096;
/// How long the last lines have to reach stderr.
const FLUSH: Duration = Duration::from_secs(1);

/// A process has one log, as it has one subscriber.
static LOG: OnceLock<Log> = OnceLock::new();

struct Log {
    targets: Targets,
    most_verbose: LevelFilter,
    format: Format,
    queue: SyncSender<Queued>,
    dropped: Arc<AtomicUsize>,
}

#[derive(Clone, Copy)]
enum Format {
    Text,
    Json,
}

enum Queued {
    Line(String),
    /// It is dropped once all before it is written.
    Flush(SyncSender<()>),
}

/// Reads the variables. `default` is the level for whatever `RUST_LOG` does not name. The variables may be meant for
/// other programs, so a fault only warns.
pub(crate) fn configure(default: LevelFilter, console: &mut Console) {
    let variable = |name| env::var(name).ok().filter(|value| !value.trim().is_empty());
    let targets = match variable(FILTER).map(|filter| filter.trim().trim_end_matches(',').parse::<Targets>()) {
        Some(Ok(targets)) => targets,
        Some(Err(cause)) => {
            console
                .note(Tone::Warning, &format!("{FILTER} is ignored: {cause}; write it as `info` or `keelwork=debug`"));
            Targets::new()
        }
        None => Targets::new(),
    };
    let default = targets.default_level().unwrap_or(default);
    let targets = targets.with_default(default);
    let most_verbose = targets.iter().map(|(_, level)| level).fold(default, Ord::max);
    if most_verbose == LevelFilter::OFF {
        return;
    }
    let usual = if console.is_json() { Format::Json } else { Format::Text };
    let format = match variable(FORMAT).as_deref().map(str::trim) {
        None => usual,
        Some("text") => Format::Text,
        Some("json") => Format::Json,
        Some(_) => {
            console.note(Tone::Warning, &format!("{FORMAT} is ignored, because it is neither `text` nor `json`"));
            usual
        }
    };
    let (queue, queued) = sync_channel(MAX_WAITING);
    let dropped = Arc::<AtomicUsize>::default();
    if LOG.set(Log { targets, most_verbose, format, queue, dropped: dropped.clone() }).is_ok() {
        thread::spawn(move || write_lines(&queued, &dropped, format));
    }
}

/// The layer that writes the log, unless nothing is to be logged.
pub(crate) fn layer<S: Subscriber + for<'span> LookupSpan<'span>>() -> Option<impl Layer<S>> {
    let log = LOG.get()?;
    let is_wanted = |event: &Metadata<'_>| {
        event.is_event()
            && event.target().starts_with("keelwork")
            && log.targets.would_enable(event.target(), event.level())
    };
    Some(Lines(log).with_filter(filter_fn(is_wanted).with_max_level_hint(log.most_verbose)))
}

/// Waits a little for the lines that are not yet written.
pub(crate) fn flush() {
    let (done, is_done) = sync_channel(0);
    if LOG.get().is_some_and(|log| log.queue.try_send(Queued::Flush(done)).is_ok()) {
        let _ = is_done.recv_timeout(FLUSH);
    }
}

/// A log that cannot be written has nowhere to say so.
fn write_lines(queued: &Receiver<Queued>, dropped: &AtomicUsize, format: Format) {
    for item in queued {
        match item {
            Queued::Line(line) => _ = io::stderr().write_all(line.as_bytes()),
            Queued::Flush(done) => drop(done),
        }
        let count = dropped.swap(0, Ordering::Relaxed);
        if count > 0 {
            let message = format!("{count} lines of the log were dropped, because stderr was not read in time");
            let line = format.line(Level::WARN, module_path!(), Fields { message, others: Vec::new() });
            let _ = io::stderr().write_all(line.as_bytes());
        }
    }
}

struct Lines(&'static Log);

impl<S: Subscriber> Layer<S> for Lines {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let mut fields = Fields::default();
        event.record(&mut fields);
        let line = self.0.format.line(*event.metadata().level(), event.metadata().target(), fields);
        if self.0.queue.try_send(Queued::Line(line)).is_err() {
            self.0.dropped.fetch_add(1, Ordering::Relaxed);
        }
    }
}

impl Format {
    /// Text is escaped as in JSON in both formats, so none can end the line, add a field or act on a terminal.
    fn line(self, level: Level, target: &str, Fields { message, others }: Fields) -> String {
        let time = Timestamp::now();
        let line = match self {
            Self::Json => {
                let mut object: Value = others.into_iter().collect();
                object["type"] = json!("log");
                object["time"] = json!(time);
                object["level"] = json!(level.as_str());
                object["target"] = json!(target);
                object["message"] = json!(message);
                object.to_string()
            }
            Self::Text => {
                let quoted = Value::from(message).to_string();
                let message = &quoted[1..quoted.len() - 1];
                let fields: String = others.iter().map(|(name, value)| format!(" {name}={value}")).collect();
                format!("{time} {level:>5} {target}: {message}{fields}")
            }
        };
        shield::json(&line) + "\n"
    }
}

#[derive(Default)]
struct Fields {
    message: String,
    others: Vec<(&'static str, Value)>,
}

impl Visit for Fields {
    fn record_str(&mut self, field: &Field, text: &str) {
        match field.name() {
            "message" => self.message = text.to_owned(),
            name => self.others.push((name, text.into())),
        }
    }

    fn record_debug(&mut self, field: &Field, value: &dyn Debug) {
        self.record_str(field, &format!("{value:?}"));
    }

    fn record_u64(&mut self, field: &Field, number: u64) {
        self.others.push((field.name(), number.into()));
    }

    fn record_i64(&mut self, field: &Field, number: i64) {
        self.others.push((field.name(), number.into()));
    }

    fn record_f64(&mut self, field: &Field, number: f64) {
        self.others.push((field.name(), number.into()));
    }
}
