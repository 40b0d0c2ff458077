//! Dumping a schema, and a throwaway database on a running PostgreSQL that is filled from such a dump.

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

/// The SQL that makes `schema` again, for any client and any user.
pub fn dump(url: &str, schema: &str) -> Result<String> {
    let mut command = client("pg_dump")?;
    command.args(["--no-owner", "--no-privileges", "--rows-per-insert", "1000", "--schema", schema, "--dbname", url]);
    let sql = output(&mut command)?;
    let is_for_psql = |line: &str| line.starts_with("\\restrict") || line.starts_with("\\unrestrict");
    Ok(sql.split_inclusive('\n').filter(|line| !is_for_psql(line)).collect())
}

fn psql(url: &str, option: &str, value: impl AsRef<OsStr>) -> Result {
    output(client("psql")?.args(["--no-psqlrc", "--set", "ON_ERROR_STOP=1", "--dbname", url, option]).arg(value))?;
    Ok(())
}

fn client(program: &str) -> Result<Command> {
    // The folder may hold only links to the server's programs.
    let initdb = binaries().ok_or("PostgreSQL 15 or later is not installed")?.join("initdb").canonicalize()?;
    let mut command = Command::new(initdb.with_file_name(program));
    command.env_clear();
    Ok(command)
}

fn output(command: &mut Command) -> Result<String> {
    let output = command.output()?;
    if !output.status.success() {
        return Err(String::from_utf8_lossy(&output.stderr).into());
    }
    Ok(String::from_utf8(output.stdout)?)
}
