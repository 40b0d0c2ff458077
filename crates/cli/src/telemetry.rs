//! The process's subscriber: the log, and the export of turns if `[telemetry]` or a variable names a collector.

use keelwork::AgentBuilder;
use keelwork_telemetry::{CapturePlugin, Telemetry, TelemetryOptions};
use tracing::{Level, Subscriber};
use tracing_subscriber::{Layer, filter::Targets, layer::SubscriberExt};

use crate::terminal::{Console, Tone};
use crate::{logs, table::Table};

const TABLE: &str = "telemetry";

/// Keeps the exporter with the subscriber, where [`finish`] finds it.
struct Installed(Telemetry);

impl<S: Subscriber> Layer<S> for Installed {
    fn max_level_hint(&self) -> Option<tracing::level_filters::LevelFilter> {
        Some(Level::INFO.into())
    }
}

/// `builder` with the plugins of the tables that the configuration `has`.
pub(crate) fn plugins(builder: AgentBuilder, has: impl Fn(&str) -> bool) -> AgentBuilder {
    // The exporter is the process's, so no agent starts one.
    let builder = if has(TABLE) { builder.plugin(Table::checked_by(TABLE, TelemetryOptions::faults)) } else { builder };
    if has("capture") || CapturePlugin::is_requested() { builder.plugin(CapturePlugin::new()) } else { builder }
}

/// The trace that whoever started the command is in.
pub(crate) fn traceparent() -> Option<String> {
    std::env::var("TRACEPARENT").ok()
}

/// Starts to log and to export, unless that has begun. The variables may be meant for other programs, so a fault only
/// warns.
pub(crate) fn start(options: TelemetryOptions, console: &mut Console) {
    if exporter().is_some() {
        return;
    }
    match Telemetry::with_options(options) {
        Ok(telemetry) if telemetry.is_exporting() => {
            // Nobody has checked what other libraries put in their spans.
            let ours = telemetry.layer().with_filter(Targets::new().with_target("keelwork", Level::INFO));
            let subscriber = tracing_subscriber::registry().with(ours).with(Installed(telemetry)).with(logs::layer());
            let _ = tracing::subscriber::set_global_default(subscriber);
        }
        Ok(_) => start_log_alone(),
        Err(error) => {
            console.note(Tone::Warning, &format!("telemetry is not exported: {}", error.message()));
            start_log_alone();
        }
    }
}

/// Starts to log, in a process that will export nothing.
pub(crate) fn start_log_alone() {
    if let Some(log) = logs::layer() {
        let _ = tracing::subscriber::set_global_default(tracing_subscriber::registry().with(log));
    }
}

/// Sends what is left. A failure does not change the command's status.
pub(crate) async fn finish(console: &mut Console) {
    if let Some(telemetry) = exporter()
        && let Err(error) = telemetry.flush().await
    {
        console.note(Tone::Warning, error.message());
    }
}

fn exporter() -> Option<Telemetry> {
    tracing::dispatcher::get_default(|subscriber| subscriber.downcast_ref::<Installed>().map(|it| it.0.clone()))
}
