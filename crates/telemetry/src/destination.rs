//! From options and variables to where each signal goes, if anywhere.

use std::{path::PathBuf, time::Duration};

use keelwork_core::{Error, Result};
use keelwork_support::http::reqwest::Url;
use keelwork_support::http::reqwest::header::{HeaderMap, HeaderName, HeaderValue};
use percent_encoding::percent_decode_str;

use crate::{TelemetryOptions, tls::Tls};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Signal {
    Traces,
    Metrics,
}

impl Signal {
    /// As paths and options spell it.
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Traces => "traces",
            Self::Metrics => "metrics",
        }
    }
}

#[derive(Debug)]
pub(crate) struct Destination {
    pub(crate) signal: Signal,
    pub(crate) url: Url,
    pub(crate) headers: HeaderMap,
    pub(crate) timeout: Duration,
    pub(crate) tls: Tls,
}

/// The value of an environment variable. A blank one counts as unset.
pub(crate) fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
}

impl Destination {
    /// `None` if `signal` is turned off or has no endpoint. No endpoint is ever assumed.
    pub(crate) fn of(
        signal: Signal,
        options: &TelemetryOptions,
        variable: impl Fn(&str) -> Option<String>,
    ) -> Result<Option<Self>> {
        let upper = signal.name().to_uppercase();
        let is_wanted = if signal == Signal::Traces { options.traces } else { options.metrics };
        let is_disabled = variable("OTEL_SDK_DISABLED").is_some_and(|value| value.eq_ignore_ascii_case("true"));
        let names_otlp = |list: String| list.split(',').any(|name| name.trim().eq_ignore_ascii_case("otlp"));
        if !is_wanted || is_disabled || !variable(&format!("OTEL_{upper}_EXPORTER")).is_none_or(names_otlp) {
            return Ok(None);
        }

        let named = |name: String| variable(&name).map(|value| (name, value));
        let own = |setting: &str| named(format!("OTEL_EXPORTER_OTLP_{upper}_{setting}"));
        let shared = |setting: &str| named(format!("OTEL_EXPORTER_OTLP_{setting}"));
        let setting = |setting: &str| own(setting).or_else(|| shared(setting));
        let url = match (&options.endpoint, own("ENDPOINT"), shared("ENDPOINT")) {
            (Some(base), ..) => signal_url(parse("`endpoint`", base).map_err(invalid)?, signal),
            (None, Some((name, whole)), _) => parse(&name, &whole).map_err(invalid)?,
            (None, None, Some((name, base))) => signal_url(parse(&name, &base).map_err(invalid)?, signal),
            (None, None, None) => return Ok(None),
        };
        if options.endpoint.is_none()
            && let Some((name, _)) = setting("PROTOCOL").filter(|(_, protocol)| protocol.eq_ignore_ascii_case("grpc"))
        {
            return Err(invalid(format!(
                "{name} asks for gRPC, and telemetry is sent over HTTP; set it to `http/protobuf`, and name the \
                 collector's HTTP port, which is usually 4318"
            )));
        }
        let milliseconds = setting("TIMEOUT").and_then(|(_, value)| value.parse::<u32>().ok()).filter(|ms| *ms > 0);
        let file = |name: &str| setting(name).map(|(name, path)| (name, PathBuf::from(path)));
        let identity = match (file("CLIENT_CERTIFICATE"), file("CLIENT_KEY")) {
            (Some((name, _)), None) | (None, Some((name, _))) => {
                return Err(invalid(format!(
                    "{name} is set alone; mutual TLS needs both the client certificate and the client key"
                )));
            }
            (chain, key) => chain.zip(key),
        };
        let mut headers =
            setting("HEADERS").map(|(name, list)| listed_headers(&name, &list)).transpose()?.unwrap_or_default();
        headers.extend(given_headers(options, &variable)?);
        Ok(Some(Self {
            signal,
            url,
            headers,
            timeout: milliseconds.map_or(DEFAULT_TIMEOUT, |ms| Duration::from_millis(ms.into())),
            tls: Tls { authorities: file("CERTIFICATE"), identity },
        }))
    }

    /// The collector, without the path and the query, either of which may hold a key.
    pub(crate) fn origin(&self) -> String {
        self.url.origin().ascii_serialization()
    }
}

/// The errors do not quote `text`, which may hold a password.
pub(crate) fn parse(source: &str, text: &str) -> Result<Url, String> {
    match Url::parse(text.trim()) {
        Ok(url) if !url.username().is_empty() || url.password().is_some() => {
            Err(format!("{source} contains a user name or a password; move them to an `Authorization` header"))
        }
        Ok(url) if matches!(url.scheme(), "http" | "https") => Ok(url),
        _ => Err(format!("{source} is not an http or https URL; write it as `http://127.0.0.1:4318`")),
    }
}

/// Viewers often publish their address with `/v1/traces` already on it.
fn signal_url(mut base: Url, signal: Signal) -> Url {
    let path = base.path().trim_end_matches('/');
    let path = format!("{}/v1/{}", path.strip_suffix("/v1/traces").unwrap_or(path), signal.name());
    base.set_path(&path);
    base
}

/// The exporter reads these too, but it passes over a malformed one in silence, and lets a blank variable hide another.
fn listed_headers(source: &str, list: &str) -> Result<HeaderMap> {
    let mut headers = HeaderMap::new();
    for (place, entry) in list.split(',').enumerate().filter(|(_, entry)| !entry.trim().is_empty()) {
        let added = entry.split_once('=').and_then(|(name, value)| {
            insert(&mut headers, name.trim(), &percent_decode_str(value.trim()).collect::<Vec<_>>())
        });
        added.ok_or_else(|| {
            invalid(format!("entry {} of {source} is not a header; write them as `name=value,name=value`", place + 1))
        })?;
    }
    Ok(headers)
}

fn given_headers(options: &TelemetryOptions, variable: impl Fn(&str) -> Option<String>) -> Result<HeaderMap> {
    let given = options.headers.iter().map(|(name, value)| (name, Some(value.expose().trim().to_owned())));
    let mut headers = HeaderMap::new();
    for (name, value) in given.chain(options.headers_env.iter().map(|(name, source)| (name, variable(source)))) {
        let unset = || invalid(format!("the variable that `headers_env` names for {name:?} is not set; set it"));
        let unfit =
            || invalid(format!("the header {name:?} or its value has a character that HTTP forbids; remove it"));
        insert(&mut headers, name, value.ok_or_else(unset)?.as_bytes()).ok_or_else(unfit)?;
    }
    Ok(headers)
}

fn insert(headers: &mut HeaderMap, name: &str, value: &[u8]) -> Option<()> {
    let mut value = HeaderValue::from_bytes(value).ok()?;
    value.set_sensitive(true);
    headers.try_insert(HeaderName::try_from(name).ok()?, value).ok().map(drop)
}

pub(crate) fn invalid(cause: String) -> Error {
    Error::new("config.invalid", format!("telemetry: {cause}"))
}

/// A test cannot safely set the process's variables, so these give their own.
#[cfg(test)]
mod tests {
    use super::*;

    const BASE: (&str, &str) = ("OTEL_EXPORTER_OTLP_ENDPOINT", "https://base.test/otlp/");

    fn destinations(options: &TelemetryOptions, variables: &[(&str, &str)]) -> Result<Vec<Destination>> {
        let variable = |name: &str| variables.iter().find(|(key, _)| *key == name).map(|(_, value)| value.to_string());
        let found = [Signal::Traces, Signal::Metrics].map(|signal| Destination::of(signal, options, variable));
        found.into_iter().filter_map(Result::transpose).collect()
    }

    fn urls(options: &TelemetryOptions, variables: &[(&str, &str)]) -> Result<Vec<String>> {
        Ok(destinations(options, variables)?.into_iter().map(|found| found.url.into()).collect())
    }

    #[test]
    fn signals_headers_replace_the_shared_ones_and_an_option_comes_before_both() {
        let mut options = TelemetryOptions::default();
        options.headers.insert("Team".into(), "given".into());
        let shared = ("OTEL_EXPORTER_OTLP_HEADERS", "Authorization=Basic%20YQ==, team = listed,");
        let found = destinations(&options, &[BASE, shared, ("OTEL_EXPORTER_OTLP_METRICS_HEADERS", "own=1")]).unwrap();
        let traces = &found[0].headers;
        let metrics = &found[1].headers;
        assert_eq!([&traces["authorization"], &traces["team"], &metrics["own"]], ["Basic YQ==", "given", "1"]);
        assert_eq!((traces.len(), metrics.len()), (2, 2));
    }

    #[test]
    fn option_comes_before_a_signals_variable_which_comes_before_the_shared_one() {
        let unset = TelemetryOptions::default();
        let own = ("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", "http://own.test/in");
        assert_eq!(urls(&unset, &[own]).unwrap(), ["http://own.test/in"]);
        assert_eq!(urls(&unset, &[BASE, own]).unwrap(), ["http://own.test/in", "https://base.test/otlp/v1/metrics"]);
        let given = TelemetryOptions::with_endpoint("http://given.test/v1/traces?key=1");
        let expected = ["http://given.test/v1/traces?key=1", "http://given.test/v1/metrics?key=1"];
        assert_eq!(urls(&given, &[BASE, own]).unwrap(), expected);
    }

    #[test]
    fn nothing_is_exported_with_no_endpoint_or_when_turned_off() {
        let unset = TelemetryOptions::default();
        assert!(urls(&unset, &[]).unwrap().is_empty());
        assert!(urls(&unset, &[BASE, ("OTEL_SDK_DISABLED", "TRUE")]).unwrap().is_empty());
        let variables = [BASE, ("OTEL_METRICS_EXPORTER", "none"), ("OTEL_TRACES_EXPORTER", "console, otlp")];
        assert_eq!(urls(&unset, &variables).unwrap(), ["https://base.test/otlp/v1/traces"]);
    }

    #[test]
    fn fault_names_its_source_and_quotes_no_password() {
        let fault = |variables: &[_]| urls(&TelemetryOptions::default(), variables).unwrap_err().to_string();
        assert!(fault(&[BASE, ("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc")]).contains("OTLP_PROTOCOL asks for gRPC"));
        assert!(fault(&[(BASE.0, "localhost:4318")]).contains("OTLP_ENDPOINT is not an http or https URL"));
        let with_password = fault(&[(BASE.0, "https://me:hunter2@base.test")]);
        assert!(with_password.contains("`Authorization` header") && !with_password.contains("hunter2"));
        for list in ["a=1,Authorization: Bearer hunter2", "a=1,Authorization: Basic hunter2==", "a=1,b=hunter2%0A"] {
            let fault = fault(&[BASE, ("OTEL_EXPORTER_OTLP_HEADERS", list)]);
            assert!(fault.contains("entry 2 of OTEL_EXPORTER_OTLP_HEADERS") && !fault.contains("hunter2"), "{fault}");
        }
    }
}
