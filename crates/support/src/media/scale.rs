//! Scaling a JPEG or a PNG down.

use std::{io::Cursor, ops::Range};

use jpeg_encoder::{ColorType, Encoder};
use keelwork_core::message::{MediaKind, MediaType};
use zune_jpeg::zune_core::{bytestream::ZCursor, colorspace::ColorSpace, options::DecoderOptions};

/// The longest side of the result. Anthropic takes no more in a request of many images. The second is for an image of
/// noise, which JPEG cannot compress.
const SIDES: [usize; 2] = [2000, 1000];
const QUALITY: u8 = 85;
/// The most pixels that are decoded. A phone's photo of 64 megapixels is within it.
const MAX_PIXELS: usize = 64 << 20;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

/// An upright JPEG within the limits of an image, with none of the original's metadata.
pub(super) fn down(format: MediaType, bytes: &[u8]) -> Result<Vec<u8>> {
    let picture = Picture::decode(format, bytes)?;
    let orientation = Orientation::of(bytes);
    let mut jpeg = Vec::new();
    for side in SIDES {
        jpeg = picture.encode(side, &orientation)?;
        if jpeg.len() <= MediaKind::Image.max_bytes() {
            break;
        }
    }
    Ok(jpeg)
}

/// How the stored pixels differ from what a viewer shows. A phone stores them as its sensor lay.
struct Orientation {
    is_transposed: bool,
    reverses_x: bool,
    reverses_y: bool,
}

impl Orientation {
    fn of(bytes: &[u8]) -> Self {
        let mut reader = exif::Reader::new();
        let read = reader.continue_on_error(true).read_from_container(&mut Cursor::new(bytes));
        let tags = read.or_else(|error| error.distill_partial_result(drop)).ok();
        let code = tags.and_then(|tags| tags.get_field(exif::Tag::Orientation, exif::In::PRIMARY)?.value.get_uint(0));
        Self {
            is_transposed: matches!(code, Some(5..=8)),
            reverses_x: matches!(code, Some(2 | 3 | 7 | 8)),
            reverses_y: matches!(code, Some(3 | 4 | 6 | 7)),
        }
    }
}

/// Rows of pixels: grey or RGB, with or without alpha.
struct Picture {
    samples: Vec<u8>,
    channels: usize,
    width: usize,
    height: usize,
}

impl Picture {
    fn decode(format: MediaType, bytes: &[u8]) -> Result<Self> {
        let options = DecoderOptions::default().set_max_width(u16::MAX.into()).set_max_height(u16::MAX.into());
        let checked = |size: Option<(usize, usize)>| match size {
            Some((width, height)) if (1..=MAX_PIXELS).contains(&(width * height)) => Ok((width, height)),
            _ => Err(format!("it has over {} million pixels", MAX_PIXELS / 1_000_000)),
        };
        let ((width, height), samples) = if format == MediaType::Png {
            let mut png =
                zune_png::PngDecoder::new_with_options(ZCursor::new(bytes), options.png_set_strip_to_8bit(true));
            png.decode_headers().map_err(|cause| cause.to_string())?;
            (checked(png.dimensions())?, png.decode_raw().map_err(|cause| cause.to_string())?)
        } else {
            let options = options.jpeg_set_out_colorspace(ColorSpace::RGB);
            let mut jpeg = zune_jpeg::JpegDecoder::new_with_options(ZCursor::new(bytes), options);
            jpeg.decode_headers()?;
            (checked(jpeg.dimensions())?, jpeg.decode()?)
        };
        Ok(Self { channels: samples.len() / (width * height), samples, width, height })
    }

    fn encode(&self, side: usize, orientation: &Orientation) -> Result<Vec<u8>> {
        let longest = self.width.max(self.height);
        let bands = |length: usize, is_reversed: bool| {
            let count = (length * side.min(longest) / longest).max(1);
            let mut bands: Vec<_> = (0..count).map(|band| band * length / count..(band + 1) * length / count).collect();
            if is_reversed {
                bands.reverse();
            }
            bands
        };
        let xs = bands(self.width, orientation.reverses_x);
        let ys = bands(self.height, orientation.reverses_y);
        let (columns, rows) = if orientation.is_transposed { (&ys, &xs) } else { (&xs, &ys) };
        let mut pixels = Vec::with_capacity(3 * columns.len() * rows.len());
        for row in rows {
            for column in columns {
                pixels.extend(if orientation.is_transposed { self.mean(row, column) } else { self.mean(column, row) });
            }
        }
        let mut jpeg = Vec::new();
        let encoder = Encoder::new(&mut jpeg, QUALITY);
        encoder.encode(&pixels, columns.len().try_into()?, rows.len().try_into()?, ColorType::Rgb)?;
        Ok(jpeg)
    }

    /// The mean colour of an area on a white ground, since JPEG has no transparency.
    fn mean(&self, xs: &Range<usize>, ys: &Range<usize>) -> [u8; 3] {
        let mut ink = [0; 3];
        for y in ys.clone() {
            let row = &self.samples[y * self.width * self.channels..];
            for pixel in row[xs.start * self.channels..xs.end * self.channels].chunks_exact(self.channels) {
                let colour = if self.channels < 3 { [pixel[0]; 3] } else { [pixel[0], pixel[1], pixel[2]] };
                let alpha = if self.channels.is_multiple_of(2) { pixel[self.channels - 1] } else { u8::MAX };
                for (sum, level) in ink.iter_mut().zip(colour) {
                    *sum += usize::from(u8::MAX - level) * usize::from(alpha);
                }
            }
        }
        ink.map(|sum| u8::MAX - (sum / (xs.len() * ys.len() * usize::from(u8::MAX))) as u8)
    }
}
