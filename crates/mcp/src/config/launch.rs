//! From a server's options and the host's variables to exactly what is run or sent, and the secrets in that.

use std::collections::{BTreeMap, HashMap};
use std::{ffi::OsStr, path::Path, sync::Arc};

use keelwork_core::Secret;
use keelwork_support::http::reqwest::Url;
use keelwork_support::http::reqwest::header::{self, HeaderName, HeaderValue};
use keelwork_support::secrets;

use super::{OAuthOptions, ServerOptions};
use crate::HeaderHook;
use crate::NESTING_VARIABLE;
use crate::headers::{HookedHeaders, secret_in};
use crate::oauth::{Account, Keeping, is_private_channel};

pub(crate) type Variables = BTreeMap<String, String>;

/// What every program gets of the host's variables: places and the locale. Proxy settings can hold passwords.
const INHERITED: [&str; 11] =
    ["HOME", "LANG", "LC_ALL", "LC_CTYPE", "LOGNAME", "PATH", "SHELL", "TERM", "TMPDIR", "TZ", "USER"];

pub(super) const WORKSPACE_FOLDER: &str = "workspaceFolder";
/// Defaults are expanded by recursion, which must not exhaust the stack.
const MAX_NESTED_BRACES: usize = 16;

/// What the host gives its servers.
#[derive(Clone, Default)]
pub(crate) struct Host {
    pub(crate) variables: Variables,
    pub(crate) keeping: Keeping,
    pub(crate) header_hook: Option<Arc<dyn HeaderHook>>,
}

pub(crate) enum Launch {
    Program(Program),
    Remote(Remote),
}

pub(crate) struct Program {
    pub(crate) command: Vec<String>,
    pub(crate) cwd: Option<String>,
    pub(crate) env: Variables,
}

pub(crate) struct Remote {
    pub(crate) url: Url,
    pub(crate) headers: HashMap<HeaderName, HeaderValue>,
    pub(crate) hooked: Option<Arc<HookedHeaders>>,
    /// `None` if it cannot be signed in to.
    pub(crate) account: Option<Arc<Account>>,
}

impl Launch {
    pub(crate) fn account(&self) -> Option<&Arc<Account>> {
        match self {
            Self::Remote(remote) => remote.account.as_ref(),
            Self::Program(_) => None,
        }
    }

    pub(crate) fn hooked(&self) -> Option<&Arc<HookedHeaders>> {
        match self {
            Self::Remote(remote) => remote.hooked.as_ref(),
            Self::Program(_) => None,
        }
    }

    /// A server that `is_proposed` is taken to the letter: it gets none of the host's variables, tokens or headers.
    pub(crate) fn of(
        name: &str,
        server: &ServerOptions,
        host: &Host,
        is_proposed: bool,
    ) -> Result<(Self, Vec<Secret>), String> {
        if let Some(fault) = server.faults().into_iter().next() {
            return Err(fault);
        }
        if is_proposed && (server.token_env.is_some() || !server.pass_env.is_empty()) {
            return Err("a proposed server cannot have `token_env` or `pass_env`".into());
        }
        let mut reader = Reader { host: &host.variables, expands: !is_proposed, secrets: Vec::new() };
        let launch = match &server.url {
            Some(url) => {
                let mut remote = reader.remote(url, server)?;
                remote.account = reader.account(&remote, &server.oauth, &host.keeping)?;
                let hook = host.header_hook.clone().filter(|_| !is_proposed);
                remote.hooked = hook.map(|hook| Arc::new(HookedHeaders::new(hook, name, host.keeping.owner())));
                Self::Remote(remote)
            }
            None if server.oauth != OAuthOptions::default() => return Err("`oauth` needs a `url`".into()),
            None if server.has_target() => Self::Program(reader.program(server)?),
            None => return Err("it has neither a `command` nor a `url`".into()),
        };
        Ok((launch, reader.secrets))
    }
}

struct Reader<'a> {
    host: &'a Variables,
    expands: bool,
    secrets: Vec<Secret>,
}

impl Reader<'_> {
    fn program(&mut self, server: &ServerOptions) -> Result<Program, String> {
        let mut env: Variables =
            INHERITED.iter().filter_map(|&name| Some((name.to_owned(), self.host.get(name)?.clone()))).collect();
        for (name, value) in &server.env {
            let value = self.expand(value)?;
            self.note(name, &value);
            env.insert(name.clone(), value);
        }
        for name in &server.pass_env {
            let value = self.required(name)?;
            self.secrets.extend(secrets::presume(name, &value));
            env.insert(name.clone(), value);
        }
        let command = server.command.iter().map(|word| self.expand(word)).collect::<Result<Vec<_>, _>>()?;
        for (before, word) in command.iter().zip(&command[1..]) {
            let flag = if before.starts_with('-') && !word.starts_with('-') { before.as_str() } else { "" };
            self.note(flag, word);
            word.split_once('=').inspect(|(name, value)| self.note(name, value));
        }
        if command.windows(2).any(|words| words == ["mcp", "serve"]) {
            let depth: u32 = self.host.get(NESTING_VARIABLE).and_then(|depth| depth.parse().ok()).unwrap_or(0);
            env.insert(NESTING_VARIABLE.to_owned(), depth.saturating_add(1).to_string());
        }
        Ok(Program { command, cwd: server.cwd.as_ref().map(|cwd| self.expand(cwd)).transpose()?, env })
    }

    fn remote(&mut self, address: &str, server: &ServerOptions) -> Result<Remote, String> {
        let url = url(&self.expand(address)?)?;
        self.note("", url.as_str());
        let mut given = Vec::new();
        for (name, value) in &server.headers {
            given.push(header(name, &self.expand(value)?)?);
        }
        if let Some(name) = &server.token_env {
            given.push(header("authorization", &format!("Bearer {}", self.required(name)?.trim()))?);
        }
        // Files often spell these out, but they are the transport's to set.
        given.retain(|(name, _)| ![header::ACCEPT, header::CONTENT_TYPE].contains(name));
        for (name, value) in &given {
            self.secrets.extend(secret_in(name.as_str(), &String::from_utf8_lossy(value.as_bytes())));
        }
        Ok(Remote { url, headers: given.into_iter().collect(), hooked: None, account: None })
    }

    /// A proposed server has none, since it could take the address of one that the host has signed in to.
    fn account(
        &mut self,
        remote: &Remote,
        oauth: &OAuthOptions,
        keeping: &Keeping,
    ) -> Result<Option<Arc<Account>>, String> {
        if !self.expands || remote.headers.contains_key(&header::AUTHORIZATION) || !is_private_channel(&remote.url) {
            let cause = "`oauth` needs a configured server at an https `url`, with no token or `Authorization` header";
            return if *oauth == OAuthOptions::default() { Ok(None) } else { Err(cause.into()) };
        }
        let variable = oauth.client_secret_env.as_ref().or(oauth.private_key_env.as_ref());
        let secret = variable.map(|name| self.required(name)).transpose()?;
        let secret = secret.map(|secret| Secret::from(secret.trim()));
        self.secrets.extend(secret.clone());
        Ok(Some(Arc::new(Account::new(remote.url.clone(), oauth.clone(), secret, keeping))))
    }

    fn required(&self, name: &str) -> Result<String, String> {
        self.host.get(name).filter(|value| !value.trim().is_empty()).cloned().ok_or_else(|| unset(name))
    }

    /// Keeps what looks secret of `value`. To redact every value would garble results that mention a folder or a mode.
    fn note(&mut self, name: &str, value: &str) {
        self.secrets.extend(secrets::guess(name, value));
    }

    /// Replaces `${NAME}`, `${env:NAME}` and `${NAME:-default}`. `$${` is a literal `${`, and `${$}` a literal `$`.
    fn expand(&mut self, text: &str) -> Result<String, String> {
        let mut expanded = String::new();
        let mut rest = text;
        while let Some((before, after)) = rest.split_once("${").filter(|_| self.expands) {
            expanded += before;
            if before.ends_with('$') {
                expanded.push('{');
                rest = after;
                continue;
            }
            let (inside, after) = split_at_closing_brace(after)?;
            expanded += &self.value_of(inside)?;
            rest = after;
        }
        Ok(expanded + rest)
    }

    /// What `${inside}` stands for. A default is expanded only if it is used, so it may name a variable that is unset.
    fn value_of(&mut self, inside: &str) -> Result<String, String> {
        if inside == "$" {
            return Ok(inside.to_owned());
        }
        let (name, default) = inside.split_once(":-").map_or((inside, None), |(name, text)| (name, Some(text)));
        let name = name.strip_prefix("env:").unwrap_or(name);
        let set = self.host.get(name).filter(|value| !value.is_empty() || default.is_none()).cloned();
        let value = match set {
            Some(value) => value,
            None => self.expand(default.ok_or_else(|| unset(name))?)?,
        };
        self.note(name, &value);
        Ok(value)
    }
}

/// Splits `text`, which follows a `${`, around the `}` that closes it.
fn split_at_closing_brace(text: &str) -> Result<(&str, &str), String> {
    let mut depth = 0;
    for (place, brace) in text.match_indices(['{', '}']) {
        if brace == "{" {
            depth += 1;
        } else if depth == 0 {
            return Ok((&text[..place], &text[place + 1..]));
        } else {
            depth -= 1;
        }
        if depth > MAX_NESTED_BRACES {
            return Err(format!("a `${{` has braces nested over {MAX_NESTED_BRACES} deep; use fewer defaults"));
        }
    }
    Err("a `${` has no closing `}`; for a literal `${`, write `$${`".into())
}

/// What expands to exactly `text`.
pub(super) fn escape(text: &str) -> String {
    text.replace("${", "$${")
}

/// `text` with the host's variables in it.
pub(super) fn expand(text: &str, host: &Variables) -> Result<String, String> {
    Reader { host, expands: true, secrets: Vec::new() }.expand(text)
}

/// The host's variables, with those that editors define.
pub(crate) fn with_editors_variables(mut host: Variables, workspace: Option<&Path>) -> Variables {
    let text = |path: &OsStr| path.to_string_lossy().into_owned();
    // A relative value would be taken to start at the folder of whichever file uses it.
    let absolute = workspace.and_then(|folder| std::path::absolute(folder).ok());
    let workspace = absolute.as_deref().or(workspace);
    let defined = [
        ("userHome", host.get(if cfg!(windows) { "USERPROFILE" } else { "HOME" }).cloned()),
        ("pathSeparator", Some("/".to_owned())),
        ("/", Some("/".to_owned())),
        (WORKSPACE_FOLDER, workspace.map(Path::as_os_str).map(text)),
        ("workspaceFolderBasename", workspace.and_then(Path::file_name).map(text)),
    ];
    host.extend(defined.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?))));
    host
}

fn unset(name: &str) -> String {
    if name.starts_with(WORKSPACE_FOLDER) {
        format!("it uses `${{{name}}}`, which has no value; set `mcp.workspace_folder`")
    } else if name.starts_with("input:") {
        format!(
            "it uses `${{{name}}}`, which only an editor can prompt for; \
             use an environment variable, as in `${{API_KEY}}`"
        )
    } else {
        format!("the variable {name:?} is not set; set it before the agent starts")
    }
}

pub(super) fn url(text: &str) -> Result<Url, String> {
    let url = Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    url.ok_or_else(|| "`url` is not a full http or https URL".into())
}

pub(crate) fn header(name: &str, value: &str) -> Result<(HeaderName, HeaderValue), String> {
    let parsed = HeaderName::try_from(name).map_err(|_| "a key of `headers` is not a valid header name")?;
    let value = HeaderValue::try_from(value.trim());
    let mut value = value.map_err(|_| format!("the header `{parsed}` contains a line break or control character"))?;
    value.set_sensitive(true);
    Ok((parsed, value))
}
