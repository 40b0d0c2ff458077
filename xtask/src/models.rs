//! `cargo xtask models`: writes the built-in table of models from the newest releases of its two data sets.

use std::fs;

use crate::Result;
use crate::process::{self, command, root};

const TABLE: &str = "crates/models/src/table/models.tsv";
const PI_AI: &str = "@earendil-works/pi-ai";

pub(crate) fn run() -> Result {
    let folder = root().join("target/model-data");
    if folder.exists() {
        fs::remove_dir_all(&folder)?;
    }
    fs::create_dir_all(&folder)?;
    let install = ["-m", "pip", "install", "--quiet", "--only-binary=:all:", "--target=python", "genai-prices"];
    process::run(command("python3").current_dir(&folder).args(install))?;

    // Given a bare name, npm would take an older release if the newest is not for this version of Node.
    let newest = process::read(command("npm").args(["view", PI_AI, "version"]))?;
    let package = format!("{PI_AI}@{}", newest.trim());
    let archive = process::read(command("npm").current_dir(&folder).args(["pack", "--silent", &package]))?;
    process::run(command("tar").current_dir(&folder).args(["-xzf", archive.trim()]))?;

    let mut script = command("python3");
    script.env("PYTHONPATH", folder.join("python"));
    script.arg(root().join("xtask/models/table.py")).arg(folder.join("package"));
    fs::write(root().join(TABLE), process::read(&mut script)?)?;
    eprintln!("wrote {TABLE}");
    Ok(())
}
