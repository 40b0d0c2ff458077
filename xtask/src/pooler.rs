//! A throwaway PgBouncer in transaction mode, in front of a PostgreSQL on this machine.

use std::net::{Ipv4Addr, TcpStream};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use crate::Result;
use crate::cluster::{free_port, random};

/// Runs the pooler until its own input ends, which it does however the parent ends, and then clears up. PgBouncer
/// refuses to run as root.
const SUPERVISOR: &str = r#"
    if [ "$(id -u)" = 0 ]; then user="--user nobody"; chown -R nobody "$2"; fi
    "$1" $user "$2/pgbouncer.ini" 2>"$2/log" &
    read -r _; kill -9 $!; rm -rf "$2""#;
const STARTUP: Duration = Duration::from_secs(60);

/// A pooler on a loopback port. It is stopped when this is dropped or the process dies.
#[derive(Debug)]
pub struct Pooler {
    url: String,
    port: u16,
    supervisor: Child,
}

impl Pooler {
    /// Whether PgBouncer is installed.
    pub fn is_possible() -> bool {
        binary().is_some()
    }

    /// Starts one for `postgres://USER:PASSWORD@HOST:PORT/DATABASE`, with lines to add to its section `[pgbouncer]`.
    pub fn new(server: &str, settings: &str) -> Result<Self> {
        let binary = binary().ok_or("PgBouncer is not installed; `apt-get install pgbouncer`")?;
        let parts: Vec<_> = server.split([':', '/', '@']).collect();
        let [_, "", "", user, password, host, server_port, database] = parts[..] else {
            return Err("the server's URL must be postgres://USER:PASSWORD@HOST:PORT/DATABASE".into());
        };
        let folder = env::temp_dir().join(format!("keelwork-pgbouncer-{:016x}", random()));
        fs::create_dir(&folder)?;
        #[cfg(unix)]
        fs::set_permissions(&folder, std::os::unix::fs::PermissionsExt::from_mode(0o700))?;
        let users = folder.join("users");
        fs::write(&users, format!("\"{user}\" \"{password}\"\n"))?;
        let port = free_port()?;
        let configuration = format!(
            "[databases]\n{database} = host={host} port={server_port}\n\
             [pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n\
             auth_type = plain\nauth_file = {}\npool_mode = transaction\n{settings}\n",
            users.display()
        );
        fs::write(folder.join("pgbouncer.ini"), configuration)?;

        let mut supervisor = Command::new("sh");
        supervisor.args(["-c", SUPERVISOR, "supervisor"]).arg(binary).arg(&folder);
        // Out of reach of Ctrl-C, so that it outlives us.
        #[cfg(unix)]
        std::os::unix::process::CommandExt::process_group(&mut supervisor, 0);
        let supervisor = supervisor.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn()?;
        let url = format!("postgres://{user}:{password}@127.0.0.1:{port}/{database}");
        let pooler = Self { url, port, supervisor };
        let started = Instant::now();
        while TcpStream::connect((Ipv4Addr::LOCALHOST, port)).is_err() {
            if started.elapsed() > STARTUP {
                return Err(format!("PgBouncer did not start: {}", fs::read_to_string(folder.join("log"))?).into());
            }
            thread::sleep(Duration::from_millis(10));
        }
        Ok(pooler)
    }

    /// The URL of the same database, through the pooler.
    pub fn url(&self) -> &str {
        &self.url
    }

    /// The loopback port that it listens on.
    pub fn port(&self) -> u16 {
        self.port
    }
}

impl Drop for Pooler {
    fn drop(&mut self) {
        // Waiting closes the supervisor's input.
        drop(self.supervisor.wait());
    }
}

/// Debian keeps it in `/usr/sbin`, which is not in every user's `PATH`.
fn binary() -> Option<PathBuf> {
    let path = env::var_os("PATH").unwrap_or_default();
    let folders = env::split_paths(&path).chain([PathBuf::from("/usr/sbin")]);
    folders.map(|folder| folder.join("pgbouncer")).find(|binary| binary.is_file())
}
