//! A throwaway PostgreSQL, made from the installed binaries.
//!
//! It listens on a loopback port. It takes the binaries from `PATH` or `/usr/lib/postgresql`, and under root runs them
//! as the user `postgres`. The server is stopped and deleted however the command ends.

use std::hash::{BuildHasher, RandomState};
use std::net::{Ipv4Addr, TcpListener};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::{env, fs, io::Write};

use crate::Result;

/// The oldest release whose `initdb` takes an ICU locale.
const OLDEST: u32 = 15;

/// Waits for its input to end, which it does however the parent ends, and then clears up.
const JANITOR: &str = r#"read -r _; "$1" stop --pgdata "$2/data" --mode immediate; rm -rf "$2""#;

/// A server on a loopback port, with a random password. It is stopped and deleted when this is dropped or the process
/// dies. Under root it runs as the user `postgres`.
///
/// It syncs its writes and sorts text as English does, as a server in production would.
#[derive(Debug)]
pub struct Cluster {
    binaries: PathBuf,
    folder: PathBuf,
    /// The user and group to run as, if not ours.
    account: Option<(u32, u32)>,
    port: u16,
    password: String,
    janitor: Option<Child>,
}

/// How a server is stopped.
#[derive(Clone, Copy, Debug)]
pub enum Halt {
    /// Clients are told, and a checkpoint is written.
    Orderly,
    /// Every process ends at once, so the next start recovers from the write-ahead log.
    Crash,
}

impl Cluster {
    /// Whether this machine has what a cluster needs.
    pub fn is_possible() -> bool {
        binaries().is_some() && account().is_ok()
    }

    /// Makes a cluster and starts it.
    pub fn new() -> Result<Self> {
        let binaries = binaries().ok_or("PostgreSQL 15 or later is not installed; `apt-get install postgresql`")?;
        let folder = env::temp_dir().join(format!("keelwork-postgres-{:016x}", random()));
        let password = format!("{:016x}{:016x}", random(), random());
        let mut cluster = Self { binaries, folder, account: account()?, port: 0, password, janitor: None };
        fs::create_dir(&cluster.folder)?;
        cluster.hand_over(&cluster.folder, 0o700)?;
        let mut janitor = cluster.command("sh");
        janitor.args(["-c", JANITOR, "janitor"]).arg(cluster.binaries.join("pg_ctl")).arg(&cluster.folder);
        cluster.janitor = Some(janitor.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn()?);

        let password_file = cluster.folder.join("password");
        fs::write(&password_file, &cluster.password)?;
        cluster.hand_over(&password_file, 0o600)?;
        // Not SCRAM, which costs an unoptimised client a tenth of a second for each connection.
        cluster.run(
            "initdb",
            "--no-sync --username keelwork --auth password --pwfile password --encoding UTF8 --locale C \
             --locale-provider icu --icu-locale en-US",
        )?;
        cluster.port = free_port()?;
        cluster.configure(&format!(
            "listen_addresses = '127.0.0.1'\nport = {}\nunix_socket_directories = ''\nmax_connections = 500",
            cluster.port
        ))?;
        cluster.start()?;
        Ok(cluster)
    }

    /// The URL of its database, for its superuser.
    pub fn url(&self) -> String {
        format!("postgres://keelwork:{}@127.0.0.1:{}/postgres", self.password, self.port)
    }

    /// Adds lines to `postgresql.conf`, for the next start.
    pub fn configure(&self, lines: &str) -> Result {
        let mut file = fs::OpenOptions::new().append(true).open(self.folder.join("data/postgresql.conf"))?;
        Ok(writeln!(file, "{lines}")?)
    }

    /// Writes a file in the data folder that only the server can read.
    pub fn put(&self, name: &str, content: &[u8]) -> Result {
        let path = self.folder.join("data").join(name);
        fs::write(&path, content)?;
        self.hand_over(&path, 0o600)
    }

    /// Stops the server, and waits for that.
    pub fn stop(&self, halt: Halt) -> Result {
        match halt {
            Halt::Orderly => self.run("pg_ctl", "stop --mode fast"),
            Halt::Crash => self.run("pg_ctl", "stop --mode immediate"),
        }
    }

    /// Starts the server again, and waits until it takes connections.
    pub fn start(&self) -> Result {
        self.run("pg_ctl", "start --log log")
    }

    /// Runs a query with `psql`, and gives a line for each row.
    pub fn query(&self, sql: &str) -> Result<String> {
        // A folder of links to the server's programs may have no client.
        let beside = Some(self.binaries.join("psql")).filter(|path| path.exists());
        let mut psql = self.command(beside.unwrap_or_else(|| "psql".into()));
        psql.env("PGPASSWORD", &self.password).env("PGCLIENTENCODING", "UTF8");
        psql.args(["--host", "127.0.0.1", "--port", &self.port.to_string(), "--username", "keelwork"]);
        psql.args(["--no-psqlrc", "--no-align", "--tuples-only", "--command", sql, "postgres"]);
        let output = psql.output().map_err(|error| format!("cannot run `psql`: {error}; is it installed?"))?;
        if !output.status.success() {
            return Err(format!("the query failed: {}", String::from_utf8_lossy(&output.stderr)).into());
        }
        Ok(String::from_utf8(output.stdout)?)
    }

    fn run(&self, program: &str, words: &str) -> Result {
        let mut command = self.command(self.binaries.join(program));
        let output = command.args(["--pgdata", "data"]).args(words.split_whitespace()).output()?;
        if output.status.success() {
            return Ok(());
        }
        let log = fs::read_to_string(self.folder.join("log")).unwrap_or_default();
        let mut last: Vec<_> = log.lines().rev().take(10).collect();
        last.reverse();
        Err(format!("`{program} {words}` failed: {}{}", String::from_utf8_lossy(&output.stderr), last.join("\n"))
            .into())
    }

    fn command(&self, program: impl AsRef<Path>) -> Command {
        let mut command = Command::new(program.as_ref());
        // A developer's PGPORT or PGDATA must not point these at a server that is not ours.
        command.env_clear().env("LC_ALL", "C").envs(env::var_os("PATH").map(|path| ("PATH", path)));
        command.current_dir(&self.folder).stdin(Stdio::null());
        #[cfg(unix)]
        {
            use std::os::unix::process::CommandExt;
            // Out of reach of Ctrl-C, so that the janitor outlives us.
            command.process_group(0);
            if let Some((user, group)) = self.account {
                command.uid(user).gid(group);
            }
        }
        command
    }

    fn hand_over(&self, path: &Path, mode: u32) -> Result {
        #[cfg(unix)]
        {
            fs::set_permissions(path, std::os::unix::fs::PermissionsExt::from_mode(mode))?;
            let (user, group) = self.account.unzip();
            std::os::unix::fs::chown(path, user, group)?;
        }
        Ok(())
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        // Waiting closes the janitor's input.
        match &mut self.janitor {
            Some(janitor) => drop(janitor.wait()),
            None => drop(fs::remove_dir_all(&self.folder)),
        }
    }
}

pub(crate) fn random() -> u64 {
    RandomState::new().hash_one(())
}

/// Below the ports that the system gives to clients, so that none takes it while the server is stopped.
pub(crate) fn free_port() -> Result<u16> {
    let mut ports = (0..100).map(|_| 20_000 + (random() % 12_000) as u16);
    Ok(ports.find(|port| TcpListener::bind((Ipv4Addr::LOCALHOST, *port)).is_ok()).ok_or("no loopback port is free")?)
}

fn output(command: &mut Command) -> Option<String> {
    let output = command.output().ok().filter(|output| output.status.success())?;
    Some(String::from_utf8(output.stdout).ok()?.trim().to_owned())
}

/// The folder of the newest server in `PATH` or where Debian keeps them.
pub(crate) fn binaries() -> Option<PathBuf> {
    let debian = fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
    let path = env::var_os("PATH").unwrap_or_default();
    let folders = debian.map(|release| release.path().join("bin")).chain(env::split_paths(&path));
    let found = folders.filter(|folder| folder.join("initdb").exists()).filter_map(|folder| {
        let version = output(Command::new(folder.join("postgres")).arg("--version"))?;
        let release = version.split(|c: char| !c.is_ascii_digit()).find_map(|digits| digits.parse::<u32>().ok())?;
        (release >= OLDEST).then_some((release, folder))
    });
    found.max().map(|(_, folder)| folder)
}

/// PostgreSQL refuses to run as root.
fn account() -> Result<Option<(u32, u32)>> {
    let id = |args: &[&str]| output(Command::new("id").args(args))?.parse::<u32>().ok();
    if id(&["-u"]) != Some(0) {
        return Ok(None);
    }
    let account = id(&["-u", "postgres"]).zip(id(&["-g", "postgres"]));
    Ok(Some(account.ok_or("under root, PostgreSQL needs the user `postgres`; add it, or run as another user")?))
}
