//! The bugs that are planted.

pub(super) struct Bug {
    pub(super) name: &'static str,
    pub(super) file: &'static str,
    /// Text that the file has exactly once.
    pub(super) old: &'static str,
    /// What replaces it. `OLD` stands for that text, and `BUG` is true while this bug is turned on.
    pub(super) new: &'static str,
}

pub(super) const BUGS: &[Bug] = &[];
