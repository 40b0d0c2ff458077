//! The commands that a build without the feature `full` lacks. Each accepts any arguments, and says how to get it.

use crate::failure::{Failure, Status};

fn refuse(command: &str) -> Result<Status, Failure> {
    let message = format!("this build lacks `keelwork {command}`; build it again without --no-default-features");
    Err(Failure::usage("config.invalid", message))
}

pub(super) mod serve {
    use super::{Failure, Status, refuse};
    use crate::{host::Host, terminal::Console};

    #[derive(Debug, clap::Args)]
    pub(crate) struct Serve {
        #[arg(hide = true, allow_hyphen_values = true)]
        arguments: Vec<String>,
    }

    pub(crate) type ServedAgent = Serve;

    pub(crate) async fn serve(_: Serve, _: &Host, _: &mut Console) -> Result<Status, Failure> {
        refuse("serve")
    }

    pub(crate) mod stdio {
        pub(crate) use super::serve;
    }
}

pub(super) mod eval {
    use super::{Failure, Status, refuse};
    use crate::{flags::Common, terminal::Console};

    pub(crate) const EXAMPLES: &str = "This build lacks `keelwork eval`. Build it again without --no-default-features.";

    #[derive(Debug, clap::Subcommand)]
    pub(crate) enum Eval {
        #[command(external_subcommand)]
        Any(Vec<String>),
    }

    pub(crate) async fn dispatch(_: Eval, _: &Common, _: &mut Console) -> Result<Status, Failure> {
        refuse("eval")
    }
}
