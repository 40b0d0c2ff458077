//! Exports the command's turns, if `[telemetry]` or a variable names a collector.

use keelwork::plugin::{Manifest, Plugin, Wiring};
use keelwork::{AgentBuilder, Result, async_trait, manifest};
use keelwork_telemetry::{CapturePlugin, Telemetry, TelemetryOptions};
use tracing::{Level, Subscriber};
use tracing_subscriber::{Layer, filter::Targets, layer::SubscriberExt};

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
struct Installed(Telemetry);

impl<S: Subscriber> Layer<S> for Installed {
    fn max_level_hint(&self) -> Option<tracing::level_filters::LevelFilter> {
        Some(Level::INFO.into())
    }
}

/// `builder` with the plugins of the tables that the configuration `has`.
pub(crate) fn plugins(builder: AgentBuilder, has: impl Fn(&str) -> bool) -> AgentBuilder {
    let builder = if has(TABLE) { builder.plugin(Table) } else { builder };
    if has("capture") || CapturePlugin::is_requested() { builder.plugin(CapturePlugin) } else { builder }
}

/// The trace that whoever started the command is in.
pub(crate) fn traceparent() -> Option<String> {
    std::env::var("TRACEPARENT").ok()
}

/// Starts to export, unless that has begun. The variables may be meant for other programs, so a fault only warns.
pub(crate) fn start(options: TelemetryOptions, console: &mut Console) {
    if installed().is_some() {
        return;
    }
    match Telemetry::new(options) {
        Ok(telemetry) if telemetry.is_exporting() => {
            // Nobody has checked what other libraries put in their spans.
            let ours = telemetry.layer().with_filter(Targets::new().with_target("keelwork", Level::INFO));
            let subscriber = tracing_subscriber::registry().with(ours).with(Installed(telemetry));
            let _ = tracing::subscriber::set_global_default(subscriber);
        }
        Ok(_) => {}
        Err(error) => console.note(Tone::Warning, &format!("nothing is exported: {}", error.message())),
    }
}

/// Sends what is left. A failure does not change the command's status.
pub(crate) async fn finish(console: &mut Console) {
    if let Some(telemetry) = installed()
        && let Err(error) = telemetry.flush().await
    {
        console.note(Tone::Warning, error.message());
    }
}

fn installed() -> Option<Telemetry> {
    tracing::dispatcher::get_default(|subscriber| subscriber.downcast_ref::<Installed>().map(|it| it.0.clone()))
}
