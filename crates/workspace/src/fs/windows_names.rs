//! The names that Windows reads as something other than a file of that name.

use keelwork_core::{Error, Result};

use super::WorkspacePath;

const DEVICES: [&str; 6] = ["CON", "PRN", "AUX", "NUL", "CONIN$", "CONOUT$"];
/// Each is a device when a digit follows.
const PORTS: [&str; 2] = ["COM", "LPT"];

impl WorkspacePath {
    /// Refuses a path that Windows could take for another file or a device. `.env.`, `.env::$DATA` and `ENV~1` all open
    /// `.env` there, and would get past the rules that hide it. A backend on a Windows disk must call this.
    ///
    /// # Errors
    ///
    /// `fs.invalid_path`, with the same verdict on every system.
    pub fn check_windows_names(&self) -> Result<()> {
        match self.as_path().iter().find_map(|name| objection(&name.to_string_lossy())) {
            Some(cause) => Err(Error::new("fs.invalid_path", format!("`{self}` cannot be used on Windows: {cause}"))),
            None => Ok(()),
        }
    }
}

fn objection(name: &str) -> Option<&'static str> {
    if name.contains(|c| c < ' ' || r#"<>:"/\|?*"#.contains(c)) {
        Some(r#"a name has a control character or one of <>:"\|?*; remove that character"#)
    } else if name.ends_with(['.', ' ']) {
        Some("a name ends in a dot or a space; remove that character")
    } else if is_device(name) {
        Some("a name is reserved for a device; choose another name")
    } else if is_short_name(name) {
        Some("a name looks like an 8.3 short name; use the long name")
    } else {
        None
    }
}

/// An extension makes no difference, nor do spaces before it.
fn is_device(name: &str) -> bool {
    let stem = name.split('.').next().unwrap_or(name).trim_end_matches(' ').to_ascii_uppercase();
    let port = stem.strip_suffix(|c| matches!(c, '0'..='9' | '¹' | '²' | '³'));
    DEVICES.contains(&stem.as_str()) || port.is_some_and(|port| PORTS.contains(&port))
}

/// Whether `name` has the form of the aliases that Windows generates, such as `KEELWO~1.TOM`.
fn is_short_name(name: &str) -> bool {
    let (stem, extension) = name.split_once('.').unwrap_or((name, ""));
    let number = stem.rsplit_once('~').map_or("", |(_, number)| number);
    let is_numbered = !number.is_empty() && number.bytes().all(|byte| byte.is_ascii_digit());
    is_numbered && stem.chars().count() <= 8 && extension.chars().count() <= 3
}
