//! Prints the reference pages, as one JSON object from file name to text. `cargo xtask docs` runs it.

use std::process::ExitCode;

use keelwork_reference::{Source, pages};

fn main() -> ExitCode {
    match Source::read().and_then(|source| pages(&source)) {
        Ok(pages) => {
            println!("{}", serde_json::json!(pages));
            ExitCode::SUCCESS
        }
        Err(error) => {
            eprintln!("{error}");
            ExitCode::FAILURE
        }
    }
}
