//! The variables, files, programs and connections through which credentials are found.

use std::{collections::HashMap, fmt, net::IpAddr, path::PathBuf, process::Stdio, sync::Arc, time::Duration};

use bytes::Bytes;
use keelwork_support::http::{Connector, Url, is_loopback, reqwest, root_cause};
use reqsign_core::{CommandExecute, CommandOutput, Context, Env, Error, FileRead, HttpSend, Result};

use super::crypto::Ring;
use crate::{Environment, transport::Transport};

/// A metadata service answers at once. Away from the cloud nothing does, and the search must go on.
const METADATA_CONNECT_TIMEOUT: Duration = Duration::from_secs(1);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(15);
const MAX_RESPONSE: usize = 1 << 20;

#[derive(Clone)]
struct Machine {
    environment: Environment,
    transport: Arc<Transport>,
    asks_metadata: bool,
}

pub(super) fn new(environment: &Environment, transport: &Arc<Transport>, asks_metadata: bool) -> Context {
    let machine = Machine { environment: environment.clone(), transport: transport.clone(), asks_metadata };
    let context = Context::new().with_crypto(Ring).with_env(machine.clone()).with_file_read(machine.clone());
    context.with_command_execute(machine.clone()).with_http_send(machine)
}

impl Env for Machine {
    fn var(&self, name: &str) -> Option<String> {
        self.environment.get(name)
    }

    fn vars(&self) -> HashMap<String, String> {
        self.environment.all()
    }

    fn home_dir(&self) -> Option<PathBuf> {
        self.environment.home()
    }
}

impl FileRead for Machine {
    async fn file_read(&self, path: &str) -> Result<Vec<u8>> {
        tokio::fs::read(path).await.map_err(|cause| Error::unexpected(format!("cannot read {path}")).with_source(cause))
    }
}

impl CommandExecute for Machine {
    async fn command_execute<'a>(&'a self, program: &'a str, arguments: &'a [&'a str]) -> Result<CommandOutput> {
        let mut command = tokio::process::Command::new(program);
        command.args(arguments).env_clear().envs(self.environment.all()).stdin(Stdio::null()).kill_on_drop(true);
        let output = command.output().await;
        let output = output.map_err(|cause| Error::command_unavailable(format!("cannot run `{program}`: {cause}")))?;
        Ok(CommandOutput { status: output.status.code().unwrap_or(-1), stdout: output.stdout, stderr: output.stderr })
    }
}

impl HttpSend for Machine {
    async fn http_send(&self, request: http::Request<Bytes>) -> Result<http::Response<Bytes>> {
        let mut request =
            reqwest::Request::try_from(request).map_err(|cause| Error::config_invalid(root_cause(&cause)))?;
        *request.timeout_mut() = Some(REQUEST_TIMEOUT);
        let place = request.url().authority().rsplit('@').next().unwrap_or_default().to_owned();
        let is_remote = !is_metadata(request.url());
        let failed =
            |cause: String| Error::unexpected(format!("no answer from {place}: {cause}")).set_retryable(is_remote);
        let client = self.client_for(request.url()).await.map_err(failed)?;
        let mut response = client.execute(request).await.map_err(|cause| failed(root_cause(&cause.without_url())))?;
        let mut body = Vec::new();
        while let Some(piece) = response.chunk().await.map_err(|cause| failed(root_cause(&cause.without_url())))? {
            body.extend_from_slice(&piece);
            if body.len() > MAX_RESPONSE {
                return Err(Error::unexpected(format!("the answer from {place} is larger than 1 MiB")));
            }
        }
        let mut whole = http::Response::new(Bytes::from(body));
        *whole.status_mut() = response.status();
        *whole.headers_mut() = response.headers().clone();
        Ok(whole)
    }
}

impl Machine {
    async fn client_for(&self, url: &Url) -> std::result::Result<reqwest::Client, String> {
        if is_metadata(url) && !self.asks_metadata {
            return Err("the endpoint's `instance_metadata` is off".into());
        }
        if !is_metadata(url) && !is_loopback(url) {
            return self.transport.client_for(url).await;
        }
        // A proxy would see the credentials, or answer with those of its own machine.
        let builder = Connector::direct().client_for(url).await?;
        builder.connect_timeout(METADATA_CONNECT_TIMEOUT).build().map_err(|cause| root_cause(&cause))
    }
}

impl fmt::Debug for Machine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Machine").finish_non_exhaustive()
    }
}

/// Whether `url` is where a cloud tells a machine or a container who it is.
fn is_metadata(url: &Url) -> bool {
    let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
    match host.parse::<IpAddr>().map(|address| address.to_canonical()) {
        Ok(IpAddr::V4(address)) => address.is_link_local(),
        Ok(IpAddr::V6(address)) => address.segments().starts_with(&[0xfd00, 0xec2]),
        Err(_) => host.trim_end_matches('.') == "metadata.google.internal",
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// No test may send anything to these addresses, so the rule is tried on their text.
    #[test]
    fn the_metadata_services_are_told_from_other_servers() {
        let judge = |host| is_metadata(&Url::parse(&format!("http://{host}/token")).unwrap());
        for host in ["169.254.169.254", "169.254.170.2", "[fd00:ec2::254]", "metadata.google.internal"] {
            assert!(judge(host), "{host}");
        }
        for host in ["127.0.0.1:8080", "10.0.0.1", "[fd00::1]", "sts.amazonaws.com", "metadata.google.internal.example"]
        {
            assert!(!judge(host), "{host}");
        }
    }
}
