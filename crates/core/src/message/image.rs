//! Images, checked when they are made.

use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use imagesize::{ImageSize, ImageType};
use serde::{Deserialize, Serialize};

use crate::{Blob, BlobId, Error, Result};

/// The formats that every provider takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum ImageFormat {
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
}

impl ImageFormat {
    /// The format that a file's first 12 bytes announce.
    pub fn detect(bytes: &[u8]) -> Option<Self> {
        match imagesize::image_type(bytes).ok()? {
            ImageType::Png => Some(Self::Png),
            ImageType::Jpeg => Some(Self::Jpeg),
            ImageType::Gif => Some(Self::Gif),
            ImageType::Webp => Some(Self::Webp),
            _ => None,
        }
    }

    /// The media type, such as `image/png`.
    pub fn media_type(self) -> &'static str {
        match self {
            Self::Png => "image/png",
            Self::Jpeg => "image/jpeg",
            Self::Gif => "image/gif",
            Self::Webp => "image/webp",
        }
    }
}

/// A picture. The journal stores its description in the event and its bytes as a blob.
///
/// The limits follow what providers take, so a later version may raise them.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Image {
    blob: BlobId,
    media_type: ImageFormat,
    width: u32,
    height: u32,
    #[serde(skip)]
    content: Arc<OnceLock<Blob>>,
}

impl Image {
    /// The longest side, in pixels.
    const MAX_SIDE: u32 = 8000;

    /// The largest image: 3.75 MiB, which is 5 MiB in base64.
    pub fn max_bytes() -> usize {
        15 << 18
    }

    /// The most images in a user's message: 8.
    pub fn max_per_message() -> usize {
        8
    }

    /// The most images in a tool's result: 4.
    pub fn max_per_result() -> usize {
        4
    }

    /// Recognises a PNG, JPEG, GIF or WebP by its bytes and checks the limits. Only the header is decoded.
    ///
    /// # Errors
    ///
    /// `image.too_large`, `image.unsupported`, `image.damaged`, or `image.too_wide` for a side of over 8,000 pixels.
    pub fn new(bytes: impl Into<Bytes>) -> Result<Self> {
        let bytes = bytes.into();
        if bytes.len() > Self::max_bytes() {
            let message = format!(
                "the image has {} bytes and the limit is {} (3.75 MiB); compress it",
                bytes.len(),
                Self::max_bytes()
            );
            return Err(Error::new("image.too_large", message));
        }
        let media_type = ImageFormat::detect(&bytes).ok_or_else(|| {
            Error::new("image.unsupported", "the image is not a PNG, JPEG, GIF or WebP; convert it to one of these")
        })?;
        let size = imagesize::blob_size(&bytes).ok().filter(|size| size.width > 0 && size.height > 0);
        let size = size.ok_or_else(|| Error::new("image.damaged", "the image's header is damaged; save it again"))?;
        if size.width.max(size.height) > Self::MAX_SIDE as usize {
            let ImageSize { width, height } = size;
            let limit = Self::MAX_SIDE;
            let message =
                format!("the image is {width}x{height} pixels and the limit is {limit} a side; scale it down");
            return Err(Error::new("image.too_wide", message));
        }
        let content = Blob::new(bytes);
        Ok(Self {
            blob: content.id(),
            media_type,
            width: size.width as u32,
            height: size.height as u32,
            content: Arc::new(content.into()),
        })
    }

    /// The name of the bytes in the store.
    pub fn blob(&self) -> BlobId {
        self.blob
    }

    /// The format.
    pub fn format(&self) -> ImageFormat {
        self.media_type
    }

    /// Width and height, in pixels.
    pub fn size(&self) -> (u32, u32) {
        (self.width, self.height)
    }

    /// The bytes. An image read from a journal has none until they are [loaded](Image::load).
    pub fn content(&self) -> Option<&Blob> {
        self.content.get()
    }

    /// Gives this image and its clones their bytes.
    ///
    /// # Errors
    ///
    /// `store.corrupt` for other bytes than its own.
    pub fn load(&self, bytes: Bytes) -> Result<()> {
        let content = Blob::new(bytes);
        if content.id() != self.blob {
            let message = format!("the stored image {} is damaged; restore the store from a backup", self.blob);
            return Err(Error::new("store.corrupt", message));
        }
        self.content.get_or_init(|| content);
        Ok(())
    }

    /// A line that stands for the image where it cannot be shown.
    pub fn label(&self) -> String {
        format!("[image omitted: {}, {}x{}]", self.media_type.media_type(), self.width, self.height)
    }
}

impl PartialEq for Image {
    fn eq(&self, other: &Self) -> bool {
        self.blob == other.blob
    }
}
