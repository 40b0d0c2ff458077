//! `keelwork eval`.

mod args;
mod candidates;
mod configured;
mod export;
mod run;
mod study;
mod view;

pub(crate) use args::{EXAMPLES, Eval};

use crate::failure::{Failure, Status};
use crate::flags::Common;
use crate::terminal::Console;

pub(super) async fn dispatch(command: Eval, common: &Common, console: &mut Console) -> Result<Status, Failure> {
    match command {
        Eval::Validate { suite } => run::validate(&suite, common, console).await,
        Eval::Run(args) => run::run(args, common, console).await,
        Eval::Grade { run, suite } => run::grade(&run, suite, common, console).await,
        Eval::Calibrate { run, labels, grader } => study::calibrate(&run, &labels, grader, console).await,
        Eval::Inspect(args) => study::inspect(args, console).await,
        Eval::Compare(args) => study::compare(args, console).await,
        Eval::Export { run, format, out } => export::export(&run, format, out, console).await,
    }
}
