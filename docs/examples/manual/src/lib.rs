//! Compiles and runs the Rust snippets of the README and the manual.
//!
//! A forge shows every line of a snippet, so each is a whole program or a set of whole items, with no hidden lines. Tag
//! a block `rust,no_run` if its `main` needs a key or the network, and `rust,test_harness` if it holds tests.

/// Makes each page the documentation of an empty module, so that its snippets are doctests.
macro_rules! pages {
    ($($name:ident: $path:literal,)*) => {
        /// The pages whose snippets are compiled, relative to the repository's root.
        pub const PAGES: &[&str] = &[$($path),*];

        $(
            #[cfg(doctest)]
            #[doc = include_str!(concat!("../../../../", $path))]
            mod $name {}
        )*
    };
}

pages! {
    readme: "README.md",
    changelog: "CHANGELOG.md",
    agents: "docs/agents.md",
    architecture: "docs/architecture.md",
    chats: "docs/chats.md",
    cli: "docs/cli.md",
    console: "docs/console.md",
    comparison: "docs/comparison.md",
    contributing: "docs/contributing.md",
    clouds: "docs/clouds.md",
    front_ends: "docs/front-ends.md",
    mcp_server: "docs/mcp-server.md",
    credentials: "docs/credentials.md",
    deployment: "docs/deployment.md",
    durability: "docs/durability.md",
    evals: "docs/evals.md",
    examples: "docs/examples/README.md",
    getting_started: "docs/getting-started.md",
    guardrails: "docs/guardrails.md",
    mcp: "docs/mcp.md",
    media: "docs/media.md",
    memory: "docs/memory.md",
    models: "docs/models.md",
    operations: "docs/operations.md",
    performance: "docs/performance.md",
    plugins: "docs/plugins.md",
    ready_made_tools: "docs/ready-made-tools.md",
    reference_errors: "docs/reference/errors.md",
    reference_events: "docs/reference/events.md",
    reference_options: "docs/reference/options.md",
    security: "docs/security.md",
    serving: "docs/serving.md",
    storage: "docs/storage.md",
    tasks: "docs/tasks.md",
    telemetry: "docs/telemetry.md",
    tenants: "docs/tenants.md",
    testing: "docs/testing.md",
    tools: "docs/tools.md",
    turns: "docs/turns.md",
    waits: "docs/waits.md",
    workspace: "docs/workspace.md",
}
