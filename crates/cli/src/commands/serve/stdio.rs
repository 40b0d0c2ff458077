//! `keelwork mcp serve`.

use std::env;

use keelwork::{Cancellation, mcp::NESTING_VARIABLE};
use keelwork_server::axum::http::request::Parts;
use keelwork_server::{Caller, LimitOptions, Limits};

use super::{ServedAgent, folder};
use crate::failure::{Failure, Status};
use crate::{host::Host, signals::Signals, store::OWNER, table, terminal::Console};

/// An editor's `mcp.json` names this command, and the agent may read the same file. Each would then start another.
const MAX_NESTING: u32 = 1;

pub(crate) async fn serve(args: ServedAgent, host: &Host, console: &mut Console) -> Result<Status, Failure> {
    if env::var(NESTING_VARIABLE).is_ok_and(|depth| depth.parse().is_ok_and(|depth: u32| depth > MAX_NESTING)) {
        let message = "`keelwork mcp serve` keeps starting itself; set `enabled = false` for it under [mcp.servers]";
        return Err(Failure::usage("config.invalid", message));
    }
    let workspace = host.workspace(None)?;
    let builder = args.builder(&workspace, host, console).await?;
    let stop = Cancellation::new();
    Signals::listen()?.direct_to(&stop);
    let (agent, folder) = folder::build_in(builder, &workspace).await.map_err(Failure::of_setup)?;
    crate::mcp::mention_problems(&agent, console);

    let no_http = |_: &Parts| None;
    let limits = Limits::from(host.config.options::<LimitOptions>(table::SERVER)?);
    let server = args.server(&agent, no_http)?.limits(limits);
    folder.start_workers(&agent, host.config.options(table::WORKER)?, stop.clone());
    server.serve_mcp(Caller::owner(OWNER)?, async { _ = stop.cancelled().await }).await?;
    Ok(Status::Completed)
}
