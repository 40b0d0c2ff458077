//! The built-in providers, as data.

use super::{Environment, Protocol};

/// A provider that needs no `[models.endpoints]` table.
#[derive(Debug)]
pub(crate) struct Row {
    pub name: &'static str,
    url: &'static str,
    pub protocol: Protocol,
    /// Where its key usually is.
    pub key_variables: &'static [&'static str],
    /// What discovery picks. A local server has none: it is asked for its models, and needs no key.
    pub default_model: Option<&'static str>,
    /// A context window that each of its current chat models has at least, for one that the table lacks.
    pub context_window: Option<u32>,
    /// The variables that move a local server: its host, and its port if that stands apart.
    address_variables: &'static [&'static str],
}

const fn hosted(name: &'static str, url: &'static str, keys: &'static [&'static str], model: &'static str) -> Row {
    Row { key_variables: keys, default_model: Some(model), ..local(name, url, &[]) }
}

const fn local(name: &'static str, url: &'static str, address_variables: &'static [&'static str]) -> Row {
    let protocol = Protocol::OpenAiChat;
    Row { name, url, protocol, key_variables: &[], default_model: None, context_window: None, address_variables }
}

/// In the order in which discovery tries them.
pub(crate) static ROWS: [Row; 8] = [
    Row {
        protocol: Protocol::Anthropic,
        context_window: Some(200_000),
        ..hosted("anthropic", "https://api.anthropic.com/v1", &["ANTHROPIC_API_KEY"], "claude-sonnet-5-6")
    },
    Row {
        protocol: Protocol::OpenAiResponses,
        context_window: Some(128_000),
        ..hosted("openai", "https://api.openai.com/v1", &["OPENAI_API_KEY"], "gpt-6.2-sol")
    },
    Row {
        protocol: Protocol::Gemini,
        context_window: Some(128_000),
        ..hosted(
            "google",
            "https://generativelanguage.googleapis.com/v1beta",
            &["GEMINI_API_KEY", "GOOGLE_API_KEY"],
            "gemini-3.8-flash",
        )
    },
    hosted("openrouter", "https://openrouter.ai/api/v1", &["OPENROUTER_API_KEY"], "openrouter/auto"),
    hosted("groq", "https://api.groq.com/openai/v1", &["GROQ_API_KEY"], "openai/gpt-oss-120b"),
    hosted("deepseek", "https://api.deepseek.com/v1", &["DEEPSEEK_API_KEY"], "deepseek-flash"),
    local("ollama", "http://127.0.0.1:11434/v1", &["OLLAMA_HOST"]),
    Row {
        key_variables: &["LLAMA_API_KEY"],
        ..local("llamacpp", "http://127.0.0.1:8080/v1", &["LLAMA_ARG_HOST", "LLAMA_ARG_PORT"])
    },
];

impl Row {
    pub(crate) fn named(name: &str) -> Option<&'static Self> {
        ROWS.iter().find(|row| row.name == name)
    }

    pub(crate) fn is_local(&self) -> bool {
        self.default_model.is_none()
    }

    /// The base URL. A local server's variables are read as the server itself reads them: scheme, host and port are
    /// each optional, and an address that means "listen everywhere" is reached on loopback.
    pub(crate) fn url(&self, environment: &Environment) -> String {
        let mut values = self.address_variables.iter().map(|name| environment.get(name));
        let address = values.next().flatten();
        let port = values.next().flatten();
        if address.is_none() && port.is_none() {
            return self.url.to_owned();
        }
        let address = address.unwrap_or_default();
        let address = address.trim_matches(['"', '\'']);
        let (scheme, rest) = address.split_once("://").map_or((None, address), |(scheme, rest)| (Some(scheme), rest));
        let (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
        let (host, own_port) = match authority.rsplit_once(':') {
            _ if authority.parse::<std::net::Ipv6Addr>().is_ok() => (format!("[{authority}]"), None),
            Some((host, port)) if !port.ends_with(']') => (host.to_owned(), Some(port)),
            _ => (authority.to_owned(), None),
        };
        let host = match host.as_str() {
            "" | "0.0.0.0" => "127.0.0.1",
            "[::]" => "[::1]",
            host => host,
        };
        let usual_port = self.url.trim_end_matches("/v1").rsplit(':').next().filter(|_| scheme.is_none());
        let port = own_port.or(port.as_deref()).or(usual_port).map(|port| format!(":{port}")).unwrap_or_default();
        let path = path.trim_end_matches('/').trim_end_matches("/v1");
        format!("{}://{host}{port}{path}/v1", scheme.unwrap_or("http"))
    }
}
