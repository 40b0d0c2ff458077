//! Writes a new fixture under the name that it is given. `cargo xtask fixture` runs it.

use std::{fs, path::Path, sync::Arc};

use keelwork::postgres::PostgresLog;
use keelwork::sqlite::{SqliteLog, rusqlite::Connection};
use keelwork_reference::{Result, fixture};
use xtask::Cluster;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result {
    let name = std::env::args().nth(1).unwrap_or_default();
    let path = fixture::folder().join(&name);
    if path.exists() {
        return Err(format!("{} exists, and a released fixture never changes; use a new name", path.display()).into());
    }
    let is_plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-.".contains(&byte));
    match name.rsplit_once('.').filter(|_| is_plain) {
        Some((_, "db")) => on_sqlite(&path).await?,
        Some((_, "sql")) => on_postgres(&path).await?,
        _ => return Err("name the fixture as in `format-2.db` for SQLite, or `format-2.sql` for PostgreSQL".into()),
    }
    eprintln!("wrote {}", path.display());
    Ok(())
}

async fn on_sqlite(path: &Path) -> Result {
    let folder = tempfile::tempdir()?;
    let live = folder.path().join("sessions.db");
    let copy = || {
        Connection::open(&live)?.execute("VACUUM INTO ?1", [path.to_str().ok_or("the path is not UTF-8")?])?;
        Ok(())
    };
    fixture::write(Arc::new(SqliteLog::open(&live).await?), copy).await
}

async fn on_postgres(path: &Path) -> Result {
    let cluster = Cluster::new()?;
    let copy = || Ok(fs::write(path, xtask::dump(&cluster.url(), "keelwork")?)?);
    fixture::write(Arc::new(PostgresLog::connect(cluster.url()).await?), copy).await
}
