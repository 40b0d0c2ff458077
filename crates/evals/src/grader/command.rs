//! The grader that runs a command on a copy of the final workspace.

use std::path::{Path, PathBuf};

use keelwork_core::{Result, async_trait};
use keelwork_workspace::shell::Exit;
use serde_json::{Value, json};

use super::{Case, Grade, Grader, undecided};
use crate::{CommandSpec, shell::Call};

pub(super) struct Check {
    spec: CommandSpec,
    /// The statuses that mean "failed". Any other but 0 means that the command could not tell.
    fail_status: Vec<i32>,
    /// It is told the reference and the other columns. Code of the trial's that it runs can then read them too.
    pass_reference: bool,
    folder: PathBuf,
}

impl Check {
    pub(super) fn new(mut options: Value, folder: &Path) -> Result<Self, String> {
        let fail_status = options.as_object_mut().and_then(|options| options.remove("fail_status"));
        let fail_status = fail_status.map_or(Ok(vec![1]), |list| keelwork_core::json::read(&list));
        let fail_status = fail_status.map_err(|cause| format!("`fail_status`: {cause}"))?;
        let pass_reference = options.as_object_mut().and_then(|options| options.remove("pass_reference"));
        let pass_reference = pass_reference.map_or(Some(false), |value| value.as_bool());
        let pass_reference = pass_reference.ok_or("`pass_reference` must be true or false")?;
        let spec: CommandSpec = keelwork_core::json::read(&options)?;
        spec.fault(folder).map_or(Ok(Self { spec, fail_status, pass_reference, folder: folder.into() }), Err)
    }

    pub(super) fn mounts(&self) -> &[PathBuf] {
        &self.spec.mounts
    }
}

#[async_trait]
impl Grader for Check {
    async fn grade(&self, case: &Case) -> Result<Grade> {
        let task = case.task();
        let mut told = json!({"task": task.id, "input": task.input, "output": case.output()});
        if self.pass_reference {
            told["reference"] = json!(task.reference);
            told["fields"] = json!(task.fields);
        }
        let call = Call {
            suite: &self.folder,
            workspace: case.workspace().await?,
            hidden: case.hidden(),
            task: &task.id,
            repetition: case.trial().repetition,
            stdin: told.to_string().into(),
            cancellation: case.cancellation().clone(),
        };
        let ran = self.spec.run(call).await?;
        // A test runner prints its summary last.
        let last = &ran.stdout[ran.stdout.ceil_char_boundary(ran.stdout.len().saturating_sub(2000))..];
        let reason = format!("{}\n{last}", ran.ending()).trim_end().to_owned();
        match ran.exit {
            Exit::Code(status) if status == 0 || self.fail_status.contains(&status) => {
                Ok(Grade::new(status == 0, reason))
            }
            Exit::Code(status) => {
                Err(undecided(format!("{reason}\nIf {status} means that the trial failed, add it to `fail_status`.")))
            }
            _ => Err(undecided(reason)),
        }
    }
}
