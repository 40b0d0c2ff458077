//! The sandbox. These fail without bubblewrap, Git and Python. They aim only at what they set up themselves.

mod agent;
mod disk;
mod hiding;
mod isolation;
mod meanwhile;
mod projects;
mod protection;
mod skills;
mod tmp;
mod uncopied;

use keelwork_workspace::Workspace;
use keelwork_workspace::shell::{Exit, SandboxedBash};

use crate::site::{assert_has, run};

mod kit {
    keelwork_conformance::bash_tests!(crate::backends::Shell::new(super::SandboxedBash::new));
}

/// The output of a script, which must succeed.
async fn works(workspace: &Workspace, script: &str) -> String {
    let (exit, printed) = run(&SandboxedBash::new(workspace), script).await.unwrap();
    assert_eq!(exit, Exit::Code(0), "`{script}` printed:\n{printed}");
    printed
}

/// Asserts that a script runs and fails, saying `why`.
async fn fails(workspace: &Workspace, script: &str, why: &str) {
    let (exit, printed) = run(&SandboxedBash::new(workspace), script).await.unwrap();
    assert!(matches!(exit, Exit::Code(1..)), "`{script}` gave {exit:?} and printed:\n{printed}");
    assert_has(&printed, why);
}

/// Asserts that no command runs, because of `cause`.
async fn refuses(workspace: &Workspace, cause: &str) {
    let error = run(&SandboxedBash::new(workspace), "true").await.unwrap_err();
    assert_eq!(error.code(), "sandbox.unavailable");
    assert_has(error.message(), cause);
    assert_has(error.message(), "--sandbox off");
}
