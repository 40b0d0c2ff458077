//! Images, documents and audio in a message.

use std::borrow::Cow;
use std::fmt;
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{MediaKind, MediaType, fence};
use crate::{Blob, BlobId, Error, Result};

/// The most characters of a name that are kept.
const MAX_NAME_CHARS: usize = 200;

/// An image, a PDF, a text file or a recording. The journal stores its description in the event and its bytes as a blob.
///
/// `keelwork::media::open` and `keelwork::media::read` make one of any kind, and [`Image::new`](super::Image::new) makes
/// an image.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Media {
    blob: BlobId,
    media_type: MediaType,
    #[serde(flatten)]
    extent: Extent,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    bytes: Option<u64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    name: Option<Arc<str>>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    untrusted: bool,
    #[serde(skip)]
    content: Arc<OnceLock<Blob>>,
}

/// How much a file holds, in the unit by which a model's cost for it grows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "`width` and `height`, `pages`, `seconds` or `tokens`")]
pub enum Extent {
    /// Of an image.
    Pixels {
        /// Its width.
        width: u32,
        /// Its height.
        height: u32,
    },
    /// Of a PDF.
    Pages {
        /// How many it has.
        pages: u32,
    },
    /// Of a recording.
    Seconds {
        /// Its length, rounded up.
        seconds: u32,
    },
    /// Of a text file.
    Tokens {
        /// An estimate.
        tokens: u32,
    },
}

impl Media {
    /// The most files in a user's message.
    pub const MAX_PER_MESSAGE: usize = 8;
    /// The most files in a tool's result.
    pub const MAX_PER_RESULT: usize = 4;

    /// Bytes that the caller has found to be a sound file of this type and extent. Text must be UTF-8.
    ///
    /// # Errors
    ///
    /// Those of [`MediaKind::check_size`].
    pub fn inspected(bytes: impl Into<Bytes>, media_type: MediaType, extent: Extent) -> Result<Self> {
        let bytes = bytes.into();
        media_type.kind().check_size(bytes.len())?;
        let content = Blob::new(bytes);
        Ok(Self {
            blob: content.id(),
            media_type,
            extent,
            bytes: Some(content.bytes().len() as u64),
            name: None,
            untrusted: false,
            content: Arc::new(content.into()),
        })
    }

    /// Gives it the name that the model is told. Folders and control characters are left out of it.
    #[must_use]
    pub fn named(self, name: &str) -> Self {
        let last = name.rsplit(['/', '\\']).next().unwrap_or_default();
        let name: String = last.trim().chars().filter(|c| !c.is_control()).take(MAX_NAME_CHARS).collect();
        Self { name: (!name.is_empty()).then(|| name.into()), ..self }
    }

    /// Marks it as a stranger's. See [`Parts::untrusted`](super::Parts::untrusted).
    #[must_use]
    pub fn untrusted(self) -> Self {
        Self { untrusted: true, ..self }
    }

    /// The same without its size in bytes. Use it where descriptions are compared, since older ones lack that size.
    #[must_use]
    pub fn without_size(self) -> Self {
        Self { bytes: None, ..self }
    }

    /// The name of the bytes in the store.
    pub fn blob(&self) -> BlobId {
        self.blob
    }

    /// Its format.
    pub fn media_type(&self) -> MediaType {
        self.media_type
    }

    /// The kind of its format.
    pub fn kind(&self) -> MediaKind {
        self.media_type.kind()
    }

    /// How much it holds.
    pub fn extent(&self) -> Extent {
        self.extent
    }

    /// Its size in bytes. An image that Keelwork 0.1 stored has none.
    pub fn size(&self) -> Option<u64> {
        self.bytes
    }

    /// The file's name, if it was given one.
    pub fn name(&self) -> Option<&str> {
        self.name.as_deref()
    }

    /// Whether it is a stranger's.
    pub fn is_untrusted(&self) -> bool {
        self.untrusted
    }

    /// The bytes. A file read from a journal has none until they are [loaded](Media::load).
    pub fn content(&self) -> Option<&Blob> {
        self.content.get()
    }

    /// The content of a text file that has its bytes.
    pub fn text(&self) -> Option<Cow<'_, str>> {
        let content = self.content().filter(|_| self.kind() == MediaKind::Text)?;
        Some(String::from_utf8_lossy(content.bytes()))
    }

    /// A text file as a model reads it: under its name, between markers that it cannot contain itself.
    pub fn quoted_text(&self) -> Option<String> {
        let text = self.text()?;
        let text = if self.untrusted { fence(&text).into() } else { text };
        let id = &self.blob.to_string()[..16];
        let name = self.name().map(|name| format!(": {name:?}")).unwrap_or_default();
        Some(format!("[file {id}{name}]\n{text}\n[end of file {id}]"))
    }

    /// Gives this file and its clones their bytes.
    ///
    /// # Errors
    ///
    /// `store.corrupt` for other bytes than its own.
    pub fn load(&self, bytes: Bytes) -> Result<()> {
        let content = Blob::new(bytes);
        if content.id() != self.blob {
            return Err(self.corrupt("damaged"));
        }
        self.content.get_or_init(|| content);
        Ok(())
    }

    pub(crate) fn corrupt(&self, state: &str) -> Error {
        let message = format!("the stored {} {} is {state}; restore the store from a backup", self.kind(), self.blob);
        Error::new("store.corrupt", message)
    }

    /// A line that stands for the file where it cannot be shown.
    pub fn label(&self) -> String {
        format!("[{} omitted: {self}]", self.kind())
    }
}

/// Its name, type and extent, such as `"plan.pdf", application/pdf, 3 pages`.
impl fmt::Display for Media {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(name) = self.name() {
            write!(f, "{name:?}, ")?;
        }
        write!(f, "{}, ", self.media_type)?;
        match self.extent {
            Extent::Pixels { width, height } => write!(f, "{width}x{height}"),
            Extent::Pages { pages: 1 } => f.write_str("1 page"),
            Extent::Pages { pages } => write!(f, "{pages} pages"),
            Extent::Seconds { seconds } => write!(f, "{seconds} s"),
            Extent::Tokens { tokens } => write!(f, "about {tokens} tokens"),
        }
    }
}

impl PartialEq for Media {
    fn eq(&self, other: &Self) -> bool {
        self.blob == other.blob && self.name == other.name && self.untrusted == other.untrusted
    }
}
