//! Which of the provider's own tools a step offers. No gate sees their calls, so its rules apply to the offer.

use keelwork_core::agent::AgentSpec;
use keelwork_core::hook::{self, Roles};
use keelwork_core::hosted::{HostedTool, HostedTools};
use keelwork_core::{Grant, Result, Role, turn::Turn};

use crate::Loop;

impl Loop {
    /// The agent's and the turn's hosted tools, less those that the turn lacks the grant or the role for, or has not
    /// made active.
    pub(crate) async fn hosted_tools(&self, turn: &Turn) -> Result<HostedTools> {
        let started = &turn.info().started;
        let is_granted = |tool: &HostedTool| started.grants.contains(&Grant::from(tool.grant()));
        let is_active = |tool: &&HostedTool| {
            started.settings.tools.as_ref().is_none_or(|active| active.iter().any(|it| it == tool.name()))
        };
        let listed =
            |spec: &AgentSpec| spec.tools.iter().filter_map(|name| HostedTool::named(name)).collect::<Vec<_>>();
        let of_named_agent = turn.named_agent()?.map(|(_, spec)| listed(spec));
        let of_agent = of_named_agent.as_ref().unwrap_or(&self.options.hosted_tools);
        let chosen = of_agent.iter().filter(is_active).chain(&started.settings.hosted_tools);
        let tools = HostedTools::new(chosen.copied().filter(is_granted), &self.options.web_search);
        if tools.is_empty() {
            return Ok(tools);
        }
        let role = match self.hooks::<dyn Roles>(turn).pop() {
            Some(roles) => Box::pin(hook::attempt("roles", async { roles.role(turn.info().clone()).await })).await?,
            None => started.principal.role,
        };
        Ok(if role >= Role::User { tools } else { HostedTools::default() })
    }
}
