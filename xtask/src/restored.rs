//! A throwaway database on a running PostgreSQL, filled from a dump.

use std::{ffi::OsStr, path::Path, process::Command};

use crate::Result;
use crate::cluster::{binaries, random};

/// A database that holds a dump. It is deleted when this is dropped.
#[derive(Debug)]
pub struct Restored {
    server: String,
    name: String,
    url: String,
}

impl Restored {
    /// Runs the SQL in the file `dump` in a new database. `server` is a superuser's URL that ends in a database's name.
    pub fn new(server: &str, dump: &Path) -> Result<Self> {
        let (address, _) = server.rsplit_once('/').ok_or("the server's URL names no database")?;
        let name = format!("restored_{:016x}", random());
        psql(server, "--command", format!("CREATE DATABASE {name}"))?;
        let restored = Self { server: server.to_owned(), url: format!("{address}/{name}"), name };
        psql(&restored.url, "--file", dump)?;
        Ok(restored)
    }

    /// Its URL, for the same user.
    pub fn url(&self) -> &str {
        &self.url
    }
}

impl Drop for Restored {
    fn drop(&mut self) {
        let server = self.server.clone();
        let drop_database = format!("DROP DATABASE {} (FORCE)", self.name);
        // That waits for every login under way, which may be this thread's own. If it fails, the database is only left
        // on a throwaway server.
        std::thread::spawn(move || psql(&server, "--command", drop_database));
    }
}

fn psql(url: &str, option: &str, value: impl AsRef<OsStr>) -> Result {
    // The folder may hold only links to the server's programs.
    let initdb = binaries().ok_or("PostgreSQL 15 or later is not installed")?.join("initdb").canonicalize()?;
    let mut command = Command::new(initdb.with_file_name("psql"));
    command.env_clear().args(["--no-psqlrc", "--set", "ON_ERROR_STOP=1", "--dbname", url, option]).arg(value);
    let output = command.output()?;
    if output.status.success() { Ok(()) } else { Err(String::from_utf8_lossy(&output.stderr).into()) }
}
