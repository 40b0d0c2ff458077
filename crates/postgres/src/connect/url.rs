//! Reading a database's URL. Any part of a mistyped one may be the password, so an error quotes no more of it than a
//! parameter's name.

use std::path::PathBuf;

use keelwork_core::{Error, Result, Secret};
use percent_encoding::percent_decode_str;
use tokio_postgres::config::{Config, Host, SslMode};

/// Parameters that hosted services add for other clients. They ask for nothing that this store does not already do.
const HINTS: &[&str] = &["pgbouncer", "pool_mode", "supa", "workaround", "connection_limit", "pool_timeout"];
/// Settings of libpq that the driver does not know, with the values that it behaves as.
const ALREADY_SO: &[(&str, &str)] = &[
    ("client_encoding", "utf8"),
    ("client_encoding", "utf-8"),
    ("gssencmode", "disable"),
    ("gssencmode", "prefer"),
    ("sslcompression", "0"),
    ("sslsni", "1"),
];

/// What a server's certificate must show.
#[derive(Debug, PartialEq)]
pub(super) enum Trust {
    /// Nothing: the connection is hidden from those who only listen.
    Anyone,
    /// A signature from one of the roots in this file.
    Signed(PathBuf),
    /// The host's name, signed by one of the roots in this file or else by one of the system's.
    Named(Option<PathBuf>),
}

pub(super) struct Url {
    pub(super) config: Config,
    pub(super) trust: Trust,
}

fn invalid(fault: &str) -> Error {
    Error::new("config.invalid", format!("the PostgreSQL URL {fault}"))
}

/// What follows a `password` parameter may be the rest of a password with an `&` in it, so that is not named.
fn refused(name: &str, follows_password: bool) -> Error {
    let is_word = name.len() <= 64 && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-.".contains(&byte));
    let which = match (follows_password, is_word) {
        (true, _) => "a parameter after `password` (in which & is written %26)".to_owned(),
        (false, true) => format!("the parameter `{name}`"),
        (false, false) => "a parameter".to_owned(),
    };
    invalid(&format!(
        "has {which}, which is unknown or has a bad value; the usual ones are sslmode, sslrootcert, channel_binding, \
         connect_timeout, application_name, options and host"
    ))
}

impl Url {
    pub(super) fn parse(url: &Secret) -> Result<Self> {
        let url = url.expose().trim_start_matches('\u{feff}').trim();
        let rest = url.strip_prefix("postgres://").or_else(|| url.strip_prefix("postgresql://"));
        let rest = rest.ok_or_else(|| invalid("must have the form postgres://user:password@host:port/database"))?;
        // The driver would split these elsewhere than was meant, and take part of the password for a name.
        if rest.rsplit_once('@').is_some_and(|(login, _)| login.contains(['@', '/', '?'])) {
            return Err(invalid("is ambiguous; in a password or a parameter, write @ as %40, / as %2F and ? as %3F"));
        }

        // The driver knows neither root certificates nor the modes that check them.
        let (base, query) = url.split_once('?').unwrap_or((url, ""));
        base.parse::<Config>().map_err(|_| invalid("has a bad port, or a name that is not UTF-8"))?;
        let mut mode = None;
        let mut demands_tls = false;
        let mut roots = None;
        let mut others = Vec::new();
        for parameter in query.split('&').filter(|parameter| !parameter.is_empty()) {
            let (name, value) = parameter.split_once('=').unwrap_or((parameter, ""));
            match name {
                "sslmode" => mode = Some(value),
                "ssl" if matches!(value, "true" | "1" | "require") => demands_tls = true,
                "sslrootcert" => roots = Some(percent_decode_str(value).decode_utf8_lossy()),
                _ if HINTS.contains(&name) || ALREADY_SO.contains(&(name, &value.to_ascii_lowercase())) => {}
                _ if parameter.contains('=') && format!("postgres://?{parameter}").parse::<Config>().is_ok() => {
                    others.push(parameter);
                }
                _ => return Err(refused(name, others.iter().any(|other| other.starts_with("password=")))),
            }
        }
        let (mode, trust) = security(mode, roots.as_deref())?;
        let mode = if demands_tls && mode == SslMode::Prefer { SslMode::Require } else { mode };
        let config = format!("{base}?{}", others.join("&")).parse::<Config>();
        let mut config = config.map_err(|_| invalid("has parameters that do not fit together"))?;
        if config.get_hosts().is_empty() {
            return Err(invalid("names no host; for a Unix socket, add ?host=/var/run/postgresql"));
        }
        config.ssl_mode(mode);
        Ok(Self { config, trust })
    }

    /// What errors call the database.
    pub(super) fn name(&self) -> String {
        let ports = self.config.get_ports().iter().chain([&5432]).cycle();
        let hosts = self.config.get_hosts().iter().zip(ports).map(|(host, port)| match host {
            Host::Tcp(name) => format!("{}:{port}", name.escape_debug()),
            #[cfg(unix)]
            Host::Unix(folder) => format!("{folder:?}"),
        });
        let database = self.config.get_dbname().or(self.config.get_user());
        let database = database.map(|name| format!(" {name:?}")).unwrap_or_default();
        format!("the PostgreSQL database{database} at {}", hosts.collect::<Vec<_>>().join(","))
    }
}

/// The meaning of `sslmode` and `sslrootcert`. Whoever names roots wants them checked, so that makes TLS a must.
fn security(mode: Option<&str>, roots: Option<&str>) -> Result<(SslMode, Trust)> {
    let trust = match (mode, roots) {
        (Some("disable"), _) => return Ok((SslMode::Disable, Trust::Anyone)),
        (None | Some("prefer" | "allow"), None) => return Ok((SslMode::Prefer, Trust::Anyone)),
        (Some("require" | "no-verify"), None) => Trust::Anyone,
        (Some("verify-full"), None | Some("system")) | (None, Some("system")) => Trust::Named(None),
        (None | Some("verify-full"), Some(file)) => Trust::Named(Some(file.into())),
        (Some("prefer" | "require" | "verify-ca"), Some(file)) if file != "system" => Trust::Signed(file.into()),
        (Some("prefer" | "require" | "verify-ca"), _) => {
            return Err(invalid("would trust any certificate from a public authority; use sslmode=verify-full"));
        }
        _ => return Err(invalid("has an unknown sslmode; use disable, prefer, require, verify-ca or verify-full")),
    };
    Ok((SslMode::Require, trust))
}
