//! Reading a database's URL. No error here quotes it, since any part of a mistyped one may be the password.

use std::path::PathBuf;

use keelwork_core::{Error, Result, Secret};
use percent_encoding::percent_decode_str;
use tokio_postgres::config::{Config, Host, SslMode};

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
        let (mut mode, mut roots, mut others) = (None, None, Vec::new());
        for parameter in query.split('&').filter(|parameter| !parameter.is_empty()) {
            match parameter.split_once('=') {
                Some(("sslmode", value)) => mode = Some(value),
                Some(("sslrootcert", value)) => roots = Some(percent_decode_str(value).decode_utf8_lossy()),
                _ => others.push(parameter),
            }
        }
        let (mode, trust) = security(mode, roots.as_deref())?;
        let mut config: Config = format!("{base}?{}", others.join("&")).parse().map_err(|_| {
            invalid(
                "has a bad port, or a parameter that is unknown or has a bad value; the usual ones are sslmode, \
                 sslrootcert, channel_binding, connect_timeout, application_name, options and host",
            )
        })?;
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
        (None | Some("prefer"), None) => return Ok((SslMode::Prefer, Trust::Anyone)),
        (Some("require"), None) => Trust::Anyone,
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
