//! Writes a new fixture under the name that it is given. `cargo xtask fixture` runs it.

use keelwork_reference::{Result, fixture};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result {
    let name = std::env::args().nth(1).unwrap_or_default();
    if name.is_empty() || !name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-.".contains(&byte)) {
        return Err("name the fixture with letters, digits, `-` and `.`, as in `format-1`".into());
    }
    let path = fixture::folder().join(format!("{name}.db"));
    if path.exists() {
        return Err(format!("{} exists, and a released fixture never changes; use a new name", path.display()).into());
    }
    fixture::write(&path).await?;
    eprintln!("wrote {}", path.display());
    Ok(())
}
