//! Exports the command's turns, if `[telemetry]` or a variable names a collector.

use std::fmt::Debug;
use std::sync::atomic::{AtomicBool, Ordering};

use keelwork::plugin::{Manifest, Plugin, Wiring};
use keelwork::{AgentBuilder, Result, async_trait, manifest};
use keelwork_telemetry::{CapturePlugin, Telemetry, TelemetryOptions};
use tracing::{Event, Level, Subscriber, field::Field};
use tracing_subscriber::{Layer, filter::Targets, layer::Context, layer::SubscriberExt};

use crate::terminal::{Console, Tone};

const TABLE: &str = "telemetry";

/// Gives `[telemetry]` its place in the schema. The exporter is the process's, so no agent starts one.
struct Table;

#[async_trait]
impl Plugin for Table {
    type Options = TelemetryOptions;

    fn manifest(&self) -> Manifest {
        manifest!(TABLE)
    }

    fn check(&self, options: &TelemetryOptions) -> Vec<String> {
        options.faults()
    }

    async fn activate(&self, _: TelemetryOptions, _: &mut Wiring) -> Result<()> {
        Ok(())
    }
}

/// Keeps the exporter with the subscriber, where [`finish`] finds it.
struct Installed {
    telemetry: Telemetry,
    warns_at_once: AtomicBool,
}

impl<S: Subscriber> Layer<S> for Installed {
    fn max_level_hint(&self) -> Option<tracing::level_filters::LevelFilter> {
        Some(Level::INFO.into())
    }

    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        if event.metadata().target().starts_with("keelwork_telemetry") && self.warns_at_once.load(Ordering::Relaxed) {
            event.record(&mut |_: &Field, text: &dyn Debug| {
                Console::new(false).note(Tone::Warning, &format!("{text:?}"))
            });
        }
    }
}

/// `builder` with the plugins of the tables that the configuration `has`.
pub(crate) fn plugins(builder: AgentBuilder, has: impl Fn(&str) -> bool) -> AgentBuilder {
    let builder = if has(TABLE) { builder.plugin(Table) } else { builder };
    if has("capture") || CapturePlugin::is_requested() { builder.plugin(CapturePlugin::new()) } else { builder }
}

/// The trace that whoever started the command is in.
pub(crate) fn traceparent() -> Option<String> {
    std::env::var("TRACEPARENT").ok()
}

/// Starts to export, unless that has begun. The variables may be meant for other programs, so a fault only warns.
pub(crate) fn start(options: TelemetryOptions, console: &mut Console) {
    if with_installed(|_| ()).is_some() {
        return;
    }
    match Telemetry::with_options(options) {
        Ok(telemetry) if telemetry.is_exporting() => {
            // Nobody has checked what other libraries put in their spans.
            let ours = telemetry.layer().with_filter(Targets::new().with_target("keelwork", Level::INFO));
            let installed = Installed { telemetry, warns_at_once: false.into() };
            let subscriber = tracing_subscriber::registry().with(ours).with(installed);
            let _ = tracing::subscriber::set_global_default(subscriber);
        }
        Ok(_) => {}
        Err(error) => console.note(Tone::Warning, &format!("nothing is exported: {}", error.message())),
    }
}

/// For a command that may never reach [`finish`], and that has no prompt or reply to disturb.
pub(crate) fn warn_at_once() {
    with_installed(|it| it.warns_at_once.store(true, Ordering::Relaxed));
}

/// Sends what is left. A failure does not change the command's status.
pub(crate) async fn finish(console: &mut Console) {
    if let Some(telemetry) = with_installed(|it| it.telemetry.clone())
        && let Err(error) = telemetry.flush().await
    {
        console.note(Tone::Warning, error.message());
    }
}

fn with_installed<T>(work: impl Fn(&Installed) -> T) -> Option<T> {
    tracing::dispatcher::get_default(|subscriber| subscriber.downcast_ref::<Installed>().map(&work))
}
