//! Digests of files that may be too large for memory.

use std::io::{self, Read, Write};

use keelwork_core::Digest;
use sha2::{Digest as _, Sha256};

/// The digest of all that `content` holds.
pub(crate) fn of(content: impl Read) -> io::Result<Digest> {
    copy(content, io::sink()).map(|(digest, _)| digest)
}

/// Copies `content` to `target`, and returns its digest and its length.
pub(crate) fn copy(mut content: impl Read, target: impl Write) -> io::Result<(Digest, u64)> {
    let mut hashing = Hashing { target, hasher: Sha256::new() };
    let length = io::copy(&mut content, &mut hashing)?;
    Ok((Digest::from_bytes(hashing.hasher.finalize().into()), length))
}

struct Hashing<W> {
    target: W,
    hasher: Sha256,
}

impl<W: Write> Write for Hashing<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let count = self.target.write(bytes)?;
        self.hasher.update(&bytes[..count]);
        Ok(count)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.target.flush()
    }
}
