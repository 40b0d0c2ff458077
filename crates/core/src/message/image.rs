//! Images, checked when they are made.

use std::ops::Deref;

use bytes::Bytes;
use imagesize::{ImageSize, ImageType};

use super::{Extent, Media, MediaKind, MediaType};
use crate::{Error, Result};

/// The longest side, in pixels.
const MAX_SIDE: usize = 8000;

/// [`Media`] that is a picture.
#[derive(Clone, Debug, PartialEq)]
pub struct Image(Media);

impl Image {
    /// Recognises a PNG, JPEG, GIF or WebP by its bytes and checks the limits. Only the header is decoded.
    ///
    /// # Errors
    ///
    /// `image.too_large`, `image.unsupported`, `image.damaged`, or `image.too_wide` for a side of over 8,000 pixels.
    pub fn new(bytes: impl Into<Bytes>) -> Result<Self> {
        let bytes = bytes.into();
        MediaKind::Image.check_size(bytes.len())?;
        let media_type = Self::detect(&bytes).ok_or_else(|| {
            Error::new("image.unsupported", "the image is not a PNG, JPEG, GIF or WebP; convert it to one of these")
        })?;
        let size = imagesize::blob_size(&bytes).ok().filter(|size| size.width > 0 && size.height > 0);
        let ImageSize { width, height } =
            size.ok_or_else(|| Error::new("image.damaged", "the image's header is damaged; save it again"))?;
        if width.max(height) > MAX_SIDE {
            let message =
                format!("the image is {width}x{height} pixels and the limit is {MAX_SIDE} a side; scale it down");
            return Err(Error::new("image.too_wide", message));
        }
        Media::inspected(bytes, media_type, Extent::Pixels { width: width as u32, height: height as u32 }).map(Self)
    }

    /// The image format that a file's first 12 bytes announce.
    pub fn detect(bytes: &[u8]) -> Option<MediaType> {
        match imagesize::image_type(bytes).ok()? {
            ImageType::Png => Some(MediaType::Png),
            ImageType::Jpeg => Some(MediaType::Jpeg),
            ImageType::Gif => Some(MediaType::Gif),
            ImageType::Webp => Some(MediaType::Webp),
            _ => None,
        }
    }
}

impl Deref for Image {
    type Target = Media;

    fn deref(&self) -> &Media {
        &self.0
    }
}

impl From<Image> for Media {
    fn from(image: Image) -> Self {
        image.0
    }
}
