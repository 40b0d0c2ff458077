//! Models that run inside the process, as the provider `local`. Without that feature, nothing here does anything.

#[cfg(feature = "local")]
mod meter;
#[cfg(feature = "local")]
mod present;

#[cfg(not(feature = "local"))]
pub(crate) use absent::InProcess;
#[cfg(feature = "local")]
pub(crate) use present::InProcess;

#[cfg(not(feature = "local"))]
mod absent {
    use keelwork::{AgentBuilder, Error, Models};

    use crate::{config::Config, failure::Failure, terminal::Console};

    #[derive(Default)]
    pub(crate) struct InProcess(());

    impl InProcess {
        pub(crate) fn new(_: &Config) -> Result<Self, Failure> {
            Ok(Self(()))
        }

        pub(crate) fn beside(&self, models: Models) -> Models {
            models
        }

        pub(crate) fn with_table(&self, builder: AgentBuilder) -> AgentBuilder {
            builder
        }

        pub(crate) async fn load(&self, _: &str) -> Result<(), Failure> {
            Ok(())
        }

        pub(crate) fn stand_in_name(&self) -> Option<String> {
            None
        }

        pub(crate) async fn stand_in(&self, none_found: Error, _: &mut Console) -> Result<String, Failure> {
            Err(none_found.into())
        }
    }
}
