//! The other files of a skill's folder.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use keelwork_core::tool::SkillReferences;
use keelwork_core::{Result, async_trait};

/// The texts of a skill's files as they were when it was read, by their paths in its `folder`.
pub(super) struct References {
    pub(super) folder: PathBuf,
    pub(super) texts: BTreeMap<String, String>,
}

#[async_trait]
impl SkillReferences for References {
    fn paths(&self) -> Vec<String> {
        self.texts.paths()
    }

    /// The model is told the folder, so it may give a whole path.
    async fn read(&self, path: &str) -> Result<String> {
        let inside = Path::new(path).strip_prefix(&self.folder).ok().and_then(Path::to_str);
        self.texts.read(inside.unwrap_or(path)).await
    }
}
