//! The parts of the host that commands need in order to build and test: programs and libraries, but no credentials.

use std::path::{Path, PathBuf};

use crate::host::Environment;
use crate::shell::environment::search_path;

const SYSTEM: [&str; 8] = ["/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32", "/nix/store"];

/// `/etc` as a whole would show `shadow`, keys and registry tokens to a host that runs as root.
const ETC: &str = "alternatives ca-certificates crypto-policies fonts group hosts ld.so.cache ld.so.conf ld.so.conf.d \
    locale.alias localtime mime.types nsswitch.conf os-release passwd pki/ca-trust pki/tls/cert.pem pki/tls/certs \
    pki/tls/openssl.cnf protocols services ssl/cert.pem ssl/certs ssl/openssl.cnf terminfo timezone";

/// Runtimes that Debian and Fedora configure in `/etc`, in folders with a version in the name.
const ETC_PREFIXES: [&str; 3] = ["java", "perl", "python"];

/// A version manager's variable, its default place in the home, and the parts to show (all, if none is named).
const MANAGERS: [(&str, &str, &[&str]); 17] = [
    ("RUSTUP_HOME", ".rustup", &[]),
    ("CARGO_HOME", ".cargo", &["bin", "registry", "git"]),
    ("PYENV_ROOT", ".pyenv", &[]),
    ("UV_PYTHON_INSTALL_DIR", ".local/share/uv/python", &[]),
    ("UV_TOOL_DIR", ".local/share/uv/tools", &[]),
    ("PIPX_HOME", ".local/share/pipx", &["venvs", "shared"]),
    ("PIPX_HOME", ".local/pipx", &["venvs", "shared"]),
    ("NVM_DIR", ".nvm", &["versions"]),
    ("VOLTA_HOME", ".volta", &[]),
    ("RBENV_ROOT", ".rbenv", &[]),
    ("ASDF_DATA_DIR", ".asdf", &[]),
    ("MISE_DATA_DIR", ".local/share/mise", &["installs", "shims"]),
    // The versions that the shims of asdf and mise run by default.
    ("", ".tool-versions", &[]),
    ("SDKMAN_DIR", ".sdkman", &["candidates"]),
    ("GOPATH", "go", &["bin", "pkg/mod"]),
    ("GOROOT", "", &[]),
    ("JAVA_HOME", "", &[]),
];

/// What an installation keeps beside its `bin`. `share` is left out: `~/.local/share` has keyrings.
const BESIDE_BIN: [&str; 5] = ["lib", "lib64", "libexec", "include", "pyvenv.cfg"];

/// Whether `path` is one of the system's top folders, or directly in one.
pub(super) fn is_system(path: &Path) -> bool {
    path.ancestors().take(2).any(|folder| SYSTEM.iter().any(|system| folder == Path::new(system)))
}

/// The system's folders and files. Some will not exist.
pub(super) fn system(network: bool) -> Vec<PathBuf> {
    let etc = Path::new("/etc");
    let versioned = etc.read_dir().into_iter().flatten().flatten().filter(|entry| {
        ETC_PREFIXES.iter().any(|prefix| entry.file_name().as_encoded_bytes().starts_with(prefix.as_bytes()))
    });
    let named = ETC.split(' ').chain(network.then_some("resolv.conf")).map(|name| etc.join(name));
    SYSTEM.into_iter().map(PathBuf::from).chain(named).chain(versioned.map(|entry| entry.path())).collect()
}

/// The toolchains that the environment points to, outermost first. Some will not exist.
pub(super) fn of(host: &Environment, home: &Path) -> Vec<PathBuf> {
    let mut paths = Vec::new();
    for (variable, default, parts) in MANAGERS {
        let named = host.get(variable).map(PathBuf::from).filter(|base| base.is_absolute());
        let Some(base) = named.or_else(|| (!default.is_empty()).then(|| home.join(default))) else { continue };
        paths.extend(parts.iter().map(|part| base.join(part)).chain(parts.is_empty().then(|| base.clone())));
    }
    // Only folders that are plainly for programs: a `PATH` may also name `/tmp` or a folder of documents.
    for folder in search_path(host).filter(|folder| ["bin", "sbin", "shims"].iter().any(|name| folder.ends_with(name)))
    {
        let prefix = folder.parent().filter(|prefix| *prefix != home);
        paths.extend(prefix.iter().flat_map(|prefix| BESIDE_BIN.map(|part| prefix.join(part))));
        paths.push(folder);
    }
    paths.retain(|path| !path.iter().any(|name| name == ".."));
    paths.sort();
    paths
}

/// The files in which Cargo keeps tokens. They can lie in a folder that is shown, as `/usr/local/cargo` does.
pub(super) fn credentials(host: &Environment, home: &Path) -> Vec<PathBuf> {
    let named = host.get("CARGO_HOME").map(PathBuf::from).filter(|base| base.is_absolute());
    let files =
        |base: PathBuf| ["credentials", "credentials.toml", "config", "config.toml"].map(|name| base.join(name));
    named.into_iter().chain([home.join(".cargo")]).flat_map(files).collect()
}
