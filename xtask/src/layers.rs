//! Which of the workspace's crates may depend on which.

use serde_json::Value;

#[derive(Clone, Copy, PartialEq)]
enum Layer {
    Core,
    Runtime,
    Sdk,
    Plugin,
    Facade,
    /// A host that an application embeds.
    Host,
    Cli,
    Conformance,
    Bench,
    Soak,
    Xtask,
}

const PLUGINS: &[&str] = &[
    "local",
    "loop",
    "mcp",
    "memory",
    "models",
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
            _ => match package.strip_prefix("keelwork-")? {
                "core" => Self::Core,
                "runtime" => Self::Runtime,
                "sdk" => Self::Sdk,
                "server" | "evals" => Self::Host,
                "cli" => Self::Cli,
                "conformance" => Self::Conformance,
                "bench" | "minimal" => Self::Bench,
                "soak" => Self::Soak,
                name => PLUGINS.contains(&name).then_some(Self::Plugin)?,
            },
        })
    }

    /// The layers that it may depend on, and the same in words.
    fn rule(self) -> (&'static [Self], &'static str) {
        use Layer::*;
        match self {
            Core | Xtask => (&[], "no Keelwork crate"),
            Runtime | Plugin => (&[Core], "core alone"),
            Sdk => (&[Core, Runtime], "core and runtime alone"),
            Conformance => (&[Core, Runtime, Sdk, Plugin], "core, runtime, sdk and plugin crates"),
            Facade => (&[Core, Runtime, Sdk, Plugin, Host], "core, runtime, sdk, plugin crates, server and evals"),
            Host | Bench => (&[Core, Runtime, Sdk, Plugin, Facade], "core, runtime, sdk, plugin crates and the facade"),
            Cli => (&[Core, Runtime, Sdk, Plugin, Facade, Host], "any library but conformance"),
            Soak => (&[Core, Runtime, Sdk, Plugin, Facade, Host, Conformance, Xtask], "any library"),
        }
    }
}

/// A member of the workspace, with the packages that its users get along with it.
pub(crate) struct Package<'a> {
    name: &'a str,
    dependencies: Vec<&'a str>,
}

/// Reads the output of `cargo metadata --no-deps`. Optional, build and per-platform dependencies all count.
pub(crate) fn packages(metadata: &Value) -> Option<Vec<Package<'_>>> {
    let packages = metadata["packages"].as_array()?.iter().map(|package| {
        let shipped = package["dependencies"].as_array()?.iter().filter(|dependency| dependency["kind"] != "dev");
        let dependencies = shipped.map(|dependency| dependency["name"].as_str()).collect::<Option<_>>()?;
        Some(Package { name: package["name"].as_str()?, dependencies })
    });
    packages.collect()
}

/// A sentence for each breach of the rule.
pub(crate) fn breaches(packages: &[Package<'_>]) -> Vec<String> {
    let mut found = Vec::new();
    for Package { name, dependencies } in packages {
        let Some((allowed, words)) = Layer::of(name).map(Layer::rule) else {
            found.push(format!("`{name}` is in no layer; give it one in xtask/src/layers.rs"));
            continue;
        };
        for dependency in dependencies {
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
    use serde_json::json;

    use super::*;

    fn allows(name: &str, dependency: &str) -> bool {
        breaches(&[Package { name, dependencies: vec!["serde", dependency] }]).is_empty()
    }

    #[test]
    fn dependencies_that_point_down_are_allowed() {
        for (name, dependency) in [
            ("keelwork-runtime", "keelwork-core"),
            ("keelwork-sdk", "keelwork-runtime"),
            ("keelwork-sqlite", "keelwork-core"),
            ("keelwork", "keelwork-sqlite"),
            ("keelwork-server", "keelwork-sdk"),
            ("keelwork-cli", "keelwork-server"),
            ("keelwork-conformance", "keelwork-models"),
            ("keelwork-bench", "keelwork"),
        ] {
            assert!(allows(name, dependency), "{name} on {dependency}");
        }
    }

    #[test]
    fn dependencies_that_point_up_or_across_are_refused() {
        for (name, dependency) in [
            ("keelwork-core", "keelwork-runtime"),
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
        ] {
            assert!(!allows(name, dependency), "{name} on {dependency}");
        }
    }

    #[test]
    fn metadata_is_judged_without_dev_dependencies_and_with_no_crate_unclassified() {
        let metadata = json!({"packages": [
            {"name": "keelwork-sqlite", "dependencies": [
                {"name": "keelwork-conformance", "kind": "dev"},
                {"name": "keelwork-sessions", "kind": null, "optional": true, "rename": "leases"},
                {"name": "keelwork-sdk", "kind": "build"},
            ]},
            {"name": "keelwork-new", "dependencies": []},
        ]});
        let expected = [
            "`keelwork-sqlite` depends on `keelwork-sessions`, but may depend on core alone",
            "`keelwork-sqlite` depends on `keelwork-sdk`, but may depend on core alone",
            "`keelwork-new` is in no layer; give it one in xtask/src/layers.rs",
        ];
        assert_eq!(breaches(&packages(&metadata).unwrap()), expected);
        assert!(packages(&json!({"packages": [{"name": "keelwork-core"}]})).is_none());
    }
}
