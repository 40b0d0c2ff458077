//! Which of the workspace's crates may depend on which.

use crate::workspace::Package;

#[derive(Clone, Copy, PartialEq)]
enum Layer {
    Core,
    /// Plumbing that plugins share.
    Support,
    /// Documents, leases, retries and the worker, over any store.
    Durable,
    Runtime,
    Sdk,
    Plugin,
    Facade,
    /// A host that an application embeds.
    Host,
    Cli,
    /// It runs the command as a child, so that a host need not link the agent.
    Supervisor,
    Conformance,
    Bench,
    /// The simulation, the soak, and the writer of the reference pages.
    Tool,
    /// An unpublished package under docs/examples.
    Example,
    Xtask,
}

const PLUGINS: &[&str] = &[
    "budget",
    "guided",
    "local",
    "loop",
    "mcp",
    "memory",
    "models",
    "notes",
    "notify",
    "postgres",
    "render",
    "sessions",
    "sqlite",
    "stellar",
    "tasks",
    "telemetry",
    "tools",
    "web",
    "workspace",
];

impl Layer {
    fn of(package: &str) -> Option<Self> {
        Some(match package {
            "keelwork" => Self::Facade,
            "xtask" => Self::Xtask,
            _ if package.starts_with("example-") => Self::Example,
            _ => match package.strip_prefix("keelwork-")? {
                "core" => Self::Core,
                "support" => Self::Support,
                "durable" => Self::Durable,
                "runtime" => Self::Runtime,
                "sdk" => Self::Sdk,
                "server" | "evals" => Self::Host,
                "cli" => Self::Cli,
                "supervisor" => Self::Supervisor,
                "conformance" => Self::Conformance,
                "bench" | "minimal" | "timing" => Self::Bench,
                "simulation" | "soak" | "reference" => Self::Tool,
                name => PLUGINS.contains(&name).then_some(Self::Plugin)?,
            },
        })
    }

    /// The layers that it may depend on, and the same in words.
    fn rule(self) -> (&'static [Self], &'static str) {
        use Layer::*;
        match self {
            Core | Supervisor | Xtask => (&[], "no Keelwork crate"),
            Support => (&[Core], "core alone"),
            Durable | Runtime => (&[Core, Support], "core and support alone"),
            Plugin => (&[Core, Support, Durable], "core, support and durable alone"),
            Sdk => (&[Core, Support, Durable, Runtime], "core, support, durable and runtime alone"),
            Conformance => (&[Core, Support, Durable, Runtime, Sdk, Plugin], "the crates below the facade"),
            Facade => (&[Core, Support, Durable, Runtime, Sdk, Plugin, Host], "any library but conformance"),
            Host | Bench => {
                (&[Core, Support, Durable, Runtime, Sdk, Plugin, Facade], "the facade and the crates below it")
            }
            Cli => (&[Core, Support, Durable, Runtime, Sdk, Plugin, Facade, Host], "any library but conformance"),
            Example => {
                (&[Core, Support, Durable, Runtime, Sdk, Plugin, Facade, Host, Supervisor, Conformance], "any library")
            }
            Tool => (&[Core, Support, Durable, Runtime, Sdk, Plugin, Facade, Host, Conformance, Xtask], "any library"),
        }
    }
}

/// A sentence for each breach of the rule. Optional, build and per-platform dependencies all count.
pub(crate) fn breaches(packages: &[Package]) -> Vec<String> {
    let mut found = Vec::new();
    for package @ Package { name, dependencies, .. } in packages {
        let Some((allowed, words)) = Layer::of(name).map(Layer::rule) else {
            found.push(format!("`{name}` is in no layer; give it one in xtask/src/layers.rs"));
            continue;
        };
        if Layer::of(name) == Some(Layer::Example) && package.is_published() {
            found.push(format!("`{name}` is an example; give it `publish = false`"));
        }
        for dependency in dependencies.iter().filter(|it| !it.is_dev()).map(|it| &it.name) {
            let fits = match Layer::of(dependency) {
                Some(layer) => allowed.contains(&layer),
                None => !dependency.starts_with("keelwork-"),
            };
            if !fits {
                found.push(format!("`{name}` depends on `{dependency}`, but may depend on {words}"));
            }
        }
    }
    found
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::workspace::tests::package;

    fn allows(name: &str, dependency: &str) -> bool {
        let package = package(name, &["serde ^1", &format!("{dependency} *")]);
        breaches(&[Package { publish: Some(Vec::new()), ..package }]).is_empty()
    }

    #[test]
    fn dependencies_that_point_down_are_allowed() {
        for (name, dependency) in [
            ("keelwork-runtime", "keelwork-core"),
            ("keelwork-sdk", "keelwork-runtime"),
            ("keelwork-sqlite", "keelwork-core"),
            ("keelwork-sqlite", "keelwork-durable"),
            ("keelwork-sdk", "keelwork-durable"),
            ("keelwork", "keelwork-sqlite"),
            ("keelwork-server", "keelwork-sdk"),
            ("keelwork-cli", "keelwork-server"),
            ("keelwork-conformance", "keelwork-models"),
            ("keelwork-bench", "keelwork"),
            ("example-support", "keelwork-conformance"),
        ] {
            assert!(allows(name, dependency), "{name} on {dependency}");
        }
    }

    #[test]
    fn dependencies_that_point_up_or_across_are_refused() {
        for (name, dependency) in [
            ("keelwork-core", "keelwork-runtime"),
            ("keelwork-support", "keelwork-durable"),
            ("keelwork-durable", "keelwork-sessions"),
            ("keelwork-runtime", "keelwork-sdk"),
            ("keelwork-sdk", "keelwork-loop"),
            ("keelwork-sqlite", "keelwork-sessions"),
            ("keelwork-tools", "keelwork-runtime"),
            ("keelwork-tools", "keelwork-unlisted"),
            ("keelwork", "keelwork-conformance"),
            ("keelwork-server", "keelwork-cli"),
            ("keelwork-conformance", "keelwork"),
            ("keelwork-cli", "keelwork-bench"),
            ("xtask", "keelwork-core"),
            ("keelwork-supervisor", "keelwork-core"),
            ("keelwork-cli", "example-support"),
            ("example-support", "xtask"),
            ("keelwork", "keelwork-reference"),
        ] {
            assert!(!allows(name, dependency), "{name} on {dependency}");
        }
    }

    #[test]
    fn packages_are_judged_without_dev_dependencies_and_with_no_crate_unclassified() {
        let packages = [
            package("keelwork-sqlite", &["keelwork-conformance * dev", "keelwork-sessions *", "keelwork-sdk * build"]),
            package("keelwork-new", &[]),
            package("example-new", &[]),
        ];
        let expected = [
            "`keelwork-sqlite` depends on `keelwork-sessions`, but may depend on core, support and durable alone",
            "`keelwork-sqlite` depends on `keelwork-sdk`, but may depend on core, support and durable alone",
            "`keelwork-new` is in no layer; give it one in xtask/src/layers.rs",
            "`example-new` is an example; give it `publish = false`",
        ];
        assert_eq!(breaches(&packages), expected);
    }
}
