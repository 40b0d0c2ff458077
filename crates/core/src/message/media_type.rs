//! The formats of media, their limits, and which of them a model takes.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Media, Parts};
use crate::{Error, Result};

/// What a file is, whatever its format.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MediaKind {
    /// A picture.
    Image,
    /// A PDF.
    Pdf,
    /// A text file, which every model takes.
    Text,
    /// A recording.
    Audio,
}

impl MediaKind {
    /// The largest file of any kind: 20 MiB.
    pub const MAX_BYTES: usize = 20 << 20;

    /// The largest file of this kind. The limits follow what providers take, so a later version may raise them.
    pub fn max_bytes(self) -> usize {
        match self {
            // This is 5 MiB in base64.
            Self::Image => 15 << 18,
            Self::Text => 8 << 20,
            Self::Pdf | Self::Audio => Self::MAX_BYTES,
        }
    }

    /// Checks a size against [`max_bytes`](Self::max_bytes).
    ///
    /// # Errors
    ///
    /// `image.too_large` for an image, and `file.too_large` for any other kind.
    pub fn check_size(self, bytes: usize) -> Result<()> {
        if bytes <= self.max_bytes() {
            return Ok(());
        }
        let (code, remedy) = match self {
            Self::Image => ("image.too_large", "compress it"),
            Self::Pdf | Self::Audio => ("file.too_large", "compress or split it"),
            Self::Text => ("file.too_large", "split it"),
        };
        let limit = self.max_bytes() as f64 / f64::from(1 << 20);
        Err(Error::new(code, format!("the {self} is over the limit of {limit} MiB; {remedy}")))
    }
}

impl fmt::Display for MediaKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Image => "image",
            Self::Pdf => "PDF",
            Self::Text => "text file",
            Self::Audio => "audio file",
        })
    }
}

/// A file's format. As text it is its media type.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum MediaType {
    /// `image/png`
    #[serde(rename = "image/png")]
    Png,
    /// `image/jpeg`
    #[serde(rename = "image/jpeg")]
    Jpeg,
    /// `image/gif`
    #[serde(rename = "image/gif")]
    Gif,
    /// `image/webp`
    #[serde(rename = "image/webp")]
    Webp,
    /// `application/pdf`
    #[serde(rename = "application/pdf")]
    Pdf,
    /// `text/plain`, in UTF-8. It stands for any text, such as CSV or source code.
    #[serde(rename = "text/plain")]
    Text,
    /// `audio/wav`
    #[serde(rename = "audio/wav")]
    Wav,
    /// `audio/mpeg`
    #[serde(rename = "audio/mpeg")]
    Mp3,
    /// `audio/ogg`
    #[serde(rename = "audio/ogg")]
    Ogg,
    /// `audio/flac`
    #[serde(rename = "audio/flac")]
    Flac,
    /// `audio/mp4`
    #[serde(rename = "audio/mp4")]
    M4a,
}

impl MediaType {
    /// Every format.
    pub const ALL: [Self; 11] = {
        use MediaType::*;
        [Png, Jpeg, Gif, Webp, Pdf, Text, Wav, Mp3, Ogg, Flac, M4a]
    };

    /// What a file of this format is.
    pub fn kind(self) -> MediaKind {
        match self {
            Self::Png | Self::Jpeg | Self::Gif | Self::Webp => MediaKind::Image,
            Self::Pdf => MediaKind::Pdf,
            Self::Text => MediaKind::Text,
            Self::Wav | Self::Mp3 | Self::Ogg | Self::Flac | Self::M4a => MediaKind::Audio,
        }
    }
}

impl fmt::Display for MediaType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// The media that a model takes. The default suits a model of which nothing is known: every format, up to 32 MiB.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct MediaSupport {
    /// A bit for each format that it does not take, by its place in [`MediaType`].
    refused: u16,
    /// The most bytes of all the media in one request, before base64.
    pub max_bytes: u64,
}

impl Default for MediaSupport {
    fn default() -> Self {
        Self { refused: 0, max_bytes: 32 << 20 }
    }
}

impl MediaSupport {
    /// Text files, and the formats for which `takes` is true.
    pub fn of(takes: impl Fn(MediaType) -> bool) -> Self {
        let refused = MediaType::ALL.into_iter().filter(|format| *format != MediaType::Text && !takes(*format));
        Self { refused: refused.map(|format| 1 << format as u16).sum(), ..Self::default() }
    }

    /// Whether the model takes `format`.
    pub fn takes(self, format: MediaType) -> bool {
        self.refused & (1 << format as u16) == 0
    }

    /// The first file in `parts` that the model does not take.
    pub fn first_refused(self, parts: &Parts) -> Option<&Media> {
        parts.media().find(|media| !self.takes(media.media_type()))
    }

    /// Checks that `model` takes every file in `parts`.
    ///
    /// # Errors
    ///
    /// `file.not_accepted`, which names the file and what the model takes in its place.
    pub fn check(self, model: &str, parts: &Parts) -> Result<()> {
        let Some(media) = self.first_refused(parts) else { return Ok(()) };
        let kind = media.kind();
        let others = MediaType::ALL.into_iter().filter(|format| format.kind() == kind && self.takes(*format));
        let others: Vec<_> = others.map(|format| format.to_string()).collect();
        let message = if others.is_empty() {
            format!("{model} takes no {kind}s ({media}); use a model that does")
        } else {
            format!("{model} does not take this {kind} ({media}); convert it to {}", others.join(" or "))
        };
        Err(Error::new("file.not_accepted", message))
    }

    /// The [warning](super::AssistantMessage::warnings) that `model` owes if it is given a label in place of a file
    /// in `parts`. That happens to a tool's result, and to a conversation that another model began.
    pub fn warning(self, model: &str, parts: &Parts) -> Option<Error> {
        let media = self.first_refused(parts)?;
        let code = omission_code(media.kind() != MediaKind::Image);
        let message = format!("{model} does not take this {}, so it did not see it: {media}", media.kind());
        Some(Error::new(code, message))
    }
}

/// The code of a warning that a model did not see images or, if `has_files`, other media.
pub(crate) fn omission_code(has_files: bool) -> &'static str {
    if has_files { "omitted.files" } else { "omitted.images" }
}
