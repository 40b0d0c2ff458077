//! The token that clients must send.

use std::io::{ErrorKind, Read, Write};
use std::{env, path::Path};

use keelwork_core::{Secret, Unique};
use keelwork_server::Token;
use keelwork_support::private_file;

use crate::{failure::Failure, store::OWNER};

const VARIABLE: &str = "KEELWORK_TOKEN";
const FILE_NAME: &str = "token";

/// The token, its text as a secret to redact, and where the user can find it. It is never printed.
pub(super) fn find(home: &Path) -> Result<(Token, Secret, String), Failure> {
    let (text, source) = match env::var_os(VARIABLE).filter(|value| !value.is_empty()) {
        Some(value) => (value.to_string_lossy().into_owned(), VARIABLE.to_owned()),
        None => {
            let file = home.join(FILE_NAME);
            let source = file.display().to_string();
            let text = stored(home, &file).map_err(|cause| match private_file::refusal(&cause) {
                Some(refusal) => Failure::from(refusal),
                None => Failure::system(&format!("store a token in {source}"), &cause),
            })?;
            (text, source)
        }
    };
    let text = text.trim_start_matches('\u{feff}').trim();
    let token = Token::new(text, OWNER).map_err(|error| Failure::from(error).about(&source))?;
    Ok((token, text.into(), source))
}

/// As [`find`], for a new token that exists only in memory. The caller hands it to the host on stdout.
pub(super) fn fresh() -> Result<(Token, Secret, String), Failure> {
    let text = random();
    Ok((Token::new(&text, OWNER)?, text.as_str().into(), "stdout".to_owned()))
}

fn random() -> String {
    format!("{}{}", Unique::random(), Unique::random())
}

/// The file appears whole and with mode 0600, so servers that start at once all read the same token.
fn stored(home: &Path, file: &Path) -> std::io::Result<String> {
    if !file.try_exists()? {
        private_file::check_folder_of(file)?;
        let mut draft = tempfile::NamedTempFile::new_in(home)?;
        writeln!(draft, "{}", random())?;
        draft.as_file().sync_all()?;
        if let Err(refusal) = draft.persist_noclobber(file)
            && refusal.error.kind() != ErrorKind::AlreadyExists
        {
            return Err(refusal.error);
        }
    }
    let mut bytes = Vec::new();
    private_file::open(file)?.read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}
