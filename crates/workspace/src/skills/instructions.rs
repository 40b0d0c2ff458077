//! Finding a folder's instruction files, and those of the repository around it.

use std::path::{Path, PathBuf};

use super::folder::Part;
use super::reader::Reader;
use crate::files::repository::is_top;

/// The files that hold a folder's instructions, in the order of the prompt.
pub(super) const FILES: [Part; 3] = ["AGENTS.md", "CLAUDE.md", ".claude/CLAUDE.md"];

/// One file's instructions.
#[derive(Clone, Debug)]
pub(super) struct Instructions {
    /// The part of the folder that it is trusted with.
    pub(super) part: Part,
    /// The file, as a path from the folder.
    pub(super) name: String,
    pub(super) text: String,
}

/// The folders above `root` in its repository, from the top down.
pub(super) fn folders_above(root: &Path) -> Vec<PathBuf> {
    let levels = root.ancestors().position(is_top).unwrap_or(0);
    let mut above: Vec<_> = root.ancestors().skip(1).take(levels).map(Path::to_owned).collect();
    above.reverse();
    above
}

/// The text of `file`, unless it only repeats or imports what is in `earlier`. Such a file needs no trust.
pub(super) fn read(reader: &mut Reader, file: &Path, earlier: &[Instructions]) -> Option<String> {
    let whole = reader.text(file)?;
    let is_import = |line: &&str| matches!(line.trim(), "@AGENTS.md" | "@./AGENTS.md" | "@../AGENTS.md");
    let text: String = whole.split_inclusive('\n').filter(|line| !is_import(line)).collect();
    let only_imports = text != whole && text.trim().is_empty();
    if only_imports || earlier.iter().any(|it| it.text.trim() == text.trim() && !file.ends_with(FILES[0])) {
        reader.forget(file);
        return None;
    }
    Some(text)
}
