//! An image as a camera or a screen saved it, made into one that every provider takes.

use keelwork_core::message::{Image, MediaKind, MediaType};
use keelwork_core::{Bytes, Error, Result};

use super::{scale, without_panic};

/// As [`Image::new`], but a JPEG or PNG of over 3.75 MiB or 8,000 pixels a side is scaled down, and an image that was cut
/// off is refused.
///
/// # Errors
///
/// Those of [`Image::new`]. The limit is 20 MiB for an image that can be scaled down.
pub fn image(bytes: impl Into<Bytes>) -> Result<Image> {
    let bytes = bytes.into();
    if bytes.len() > MediaKind::MAX_BYTES {
        let message = format!("the image is over the limit of {} MiB; compress it", MediaKind::MAX_BYTES >> 20);
        return Err(Error::new("image.too_large", message));
    }
    let format = Image::detect(&bytes);
    if format.is_some_and(|format| is_cut_off(format, &bytes)) {
        return Err(Error::new("image.damaged", "the image is damaged: its end is missing; save or download it again"));
    }
    let refusal = match Image::new(bytes.clone()) {
        Ok(image) => return Ok(image),
        Err(refusal) => refusal,
    };
    let is_oversized = matches!(refusal.code(), "image.too_large" | "image.too_wide");
    let Some(format @ (MediaType::Jpeg | MediaType::Png)) = format.filter(|_| is_oversized) else {
        return Err(refusal);
    };
    let scaled = without_panic(MediaKind::Image, || {
        scale::down(format, &bytes).map_err(|cause| {
            let message = format!("{} (scaling failed: {})", refusal.message(), cause.to_string().trim());
            Error::new(refusal.code().to_owned(), message)
        })
    });
    Image::new(scaled?)
}

/// Decoders show the part that is there, and the model would take that for the whole.
fn is_cut_off(format: MediaType, bytes: &[u8]) -> bool {
    let lacks = |bytes: &[u8], mark: &[u8]| memchr::memmem::rfind(bytes, mark).is_none();
    if format == MediaType::Png {
        lacks(bytes, b"IEND")
    } else if format == MediaType::Jpeg {
        lacks(after_jpeg_headers(bytes), b"\xff\xd9")
    } else if format == MediaType::Gif {
        lacks(&bytes[bytes.len().saturating_sub(256)..], b"\0;")
    } else if let [b'R', b'I', b'F', b'F', a, b, c, d, rest @ ..] = bytes {
        rest.len() < u32::from_le_bytes([*a, *b, *c, *d]) as usize
    } else {
        false
    }
}

/// The headers may hold a thumbnail, which has an end marker of its own.
fn after_jpeg_headers(bytes: &[u8]) -> &[u8] {
    let mut rest = bytes.get(2..).unwrap_or_default();
    while let [0xff, 0xc0..=0xcf | 0xdb..=0xfe, high, low, ..] = rest {
        rest = rest.get(2 + usize::from(u16::from_be_bytes([*high, *low]))..).unwrap_or_default();
    }
    rest
}
