//! Files as people save them: what each is taken for, and why one is refused.

use jpeg_encoder::{ColorType, Encoder};
use keelwork_conformance::files::{pdf, wav};
use keelwork_core::message::{Media, MediaKind};
use keelwork_support::media::read;
use lopdf::{EncryptionState, EncryptionVersion, Object, Permissions};
use zune_jpeg::zune_core::{bit_depth::BitDepth, bytestream::ZCursor, colorspace::ColorSpace, options::EncoderOptions};

/// The file's description, or the error's code.
fn seen(name: &str, bytes: impl Into<Vec<u8>>) -> String {
    read(name, bytes.into()).map_or_else(|error| error.code().to_owned(), |media| media.named("").to_string())
}

fn encrypted(user_password: &str) -> Vec<u8> {
    let mut document = lopdf::Document::load_mem(&pdf(2)).unwrap();
    document.trailer.set("ID", vec![Object::string_literal("0123456789abcdef"); 2]);
    let version = EncryptionVersion::V2 {
        document: &document,
        owner_password: "owner",
        user_password,
        key_length: 128,
        permissions: Permissions::PRINTABLE,
    };
    let state = EncryptionState::try_from(version).unwrap();
    document.encrypt(&state).unwrap();
    let mut bytes = Vec::new();
    document.save_to(&mut bytes).unwrap();
    bytes
}

/// A white JPEG whose stored top left quarter is black, with this EXIF orientation.
fn photo(width: u16, height: u16, orientation: u8) -> Vec<u8> {
    let shade = |x, y| if x < width / 2 && y < height / 2 { 0 } else { 255 };
    let pixels: Vec<u8> = (0..height).flat_map(|y| (0..width).map(move |x| shade(x, y))).collect();
    let mut bytes = Vec::new();
    let mut encoder = Encoder::new(&mut bytes, 90);
    // The last two bytes stand for the end of a thumbnail.
    let tags = [&b"II*\0\x08\0\0\0\x01\0\x12\x01\x03\0\x01\0\0\0"[..], &[orientation], b"\0\0\0\0\0\0\0\xff\xd9"];
    encoder.add_exif_metadata(&tags.concat()).unwrap();
    encoder.encode(&pixels, width, height, ColorType::Luma).unwrap();
    bytes
}

fn png(width: usize, height: usize, pixel: impl Fn(usize) -> [u8; 4]) -> Vec<u8> {
    let pixels: Vec<u8> = (0..width * height).flat_map(|place| pixel(place % width)).collect();
    let options = EncoderOptions::new(width, height, ColorSpace::RGBA, BitDepth::Eight);
    let mut bytes = Vec::new();
    zune_png::PngEncoder::new(&pixels, options).encode(&mut bytes).unwrap();
    bytes
}

/// Which of a JPEG's corners are dark: top left, top right, bottom left and bottom right.
fn dark_corners(jpeg: &Media) -> [bool; 4] {
    let mut decoder = zune_jpeg::JpegDecoder::new(ZCursor::new(&jpeg.content().unwrap().bytes()[..]));
    let samples = decoder.decode().unwrap();
    let (width, height) = decoder.dimensions().unwrap();
    [0, width - 1, width * (height - 1), width * height - 1].map(|place| samples[3 * place] < 128)
}

#[test]
fn content_decides_the_kind() {
    assert_eq!(seen("scan", pdf(3)), "application/pdf, 3 pages");
    assert_eq!(seen("a.PDF", [b"\xef\xbb\xbf\r\n".to_vec(), pdf(1)].concat()), "application/pdf, 1 page");
    assert_eq!(seen("a.pdf", [pdf(1), vec![0; 600]].concat()), "application/pdf, 1 page");
    assert_eq!(seen("memo.mp3", wav(2)), "audio/wav, 2 s");
    assert_eq!(seen("a.png", photo(16, 8, 1)), "image/jpeg, 16x8");
    for text in ["GIF89a is a format", "ID3 tags", "A PDF begins with %PDF-1.4, and then 1 0 obj"] {
        assert_eq!(read("notes", text).unwrap().text().unwrap(), text);
    }
}

#[test]
fn text_is_the_same_file_however_it_was_saved() {
    let clean = read("a.csv", "Grüße\naus Zürich\n").unwrap();
    let windows = "\u{feff}Grüße\r\naus Zürich\r\n";
    let utf16 = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for saved in [windows.into(), utf16, b"Gr\xfc\xdfe\raus Z\xfcrich\r".to_vec()] {
        assert_eq!(read("a.csv", saved).unwrap(), clean);
    }
}

#[test]
fn pdf_is_refused_only_if_opening_it_needs_a_password() {
    assert_eq!(seen("a.pdf", encrypted("secret")), "file.encrypted");
    assert_eq!(seen("a.pdf", encrypted("")), "application/pdf, 2 pages");
}

#[test]
fn file_that_was_cut_off_is_damaged() {
    let picture = png(64, 64, |x| [x as u8; 4]);
    for (whole, code) in [(pdf(9), "file.damaged"), (photo(256, 256, 1), "image.damaged"), (picture, "image.damaged")] {
        for length in [whole.len() / 2, whole.len() - 12] {
            assert_eq!(seen("", &whole[..length]), code);
        }
    }
}

#[test]
fn each_refusal_names_the_file_and_the_cause() {
    let padded = |start: Vec<u8>| [start, vec![0; MediaKind::MAX_BYTES]].concat();
    for (name, bytes, code, cause) in [
        ("a.txt", Vec::new(), "file.empty", "is empty"),
        ("a.pdf", b"<html>Please sign in".to_vec(), "file.damaged", "match its file extension"),
        ("a.pdf", pdf(0), "file.damaged", "no pages"),
        ("a.wav", wav(0), "file.damaged", "the audio file is damaged"),
        ("a.docx", b"PK\x03\x04\x14\0\0\0".to_vec(), "file.unsupported", "convert it"),
        ("a.heic", b"\0\0\0\x18ftypheic\0\0\0\0mif1heic".to_vec(), "file.unsupported", "convert it"),
        ("a.pdf", padded(pdf(1)), "file.too_large", "20 MiB"),
        ("a.jpg", padded(photo(8, 8, 1)), "image.too_large", "20 MiB"),
        ("a.log", vec![b'a'; (8 << 20) + 1], "file.too_large", "8 MiB"),
    ] {
        let error = read(name, bytes).unwrap_err();
        assert_eq!(error.code(), code, "{error}");
        assert!(error.message().contains(name) && error.message().contains(cause), "{error}");
    }
}

#[test]
fn image_within_the_limits_keeps_its_bytes() {
    let bytes = photo(4000, 16, 6);
    assert_eq!(read("", bytes.clone()).unwrap().content().unwrap().bytes()[..], bytes[..]);
}

#[test]
fn large_photo_is_scaled_down_and_turned_upright() {
    // The place of the dark corner, as a viewer shows it.
    for (orientation, corner) in (1..=8).zip([0, 1, 3, 2, 0, 1, 3, 2]) {
        let scaled = read("", photo(8064, 32, orientation)).unwrap();
        let size = if orientation < 5 { "2000x7" } else { "7x2000" };
        assert_eq!(scaled.to_string(), format!("image/jpeg, {size}"));
        assert_eq!(dark_corners(&scaled), [0, 1, 2, 3].map(|place| place == corner), "{orientation}");
    }
    // A motion photo has a video after the picture.
    let scaled = read("", [photo(64, 48, 1), vec![7; 7_000_000]].concat()).unwrap();
    assert_eq!((scaled.to_string().as_str(), scaled.size() < Some(2000)), ("image/jpeg, 64x48", true));
}

#[test]
fn what_was_transparent_is_white() {
    let scaled = read("", png(9000, 9, |x| [0, 0, 0, if x < 4500 { 255 } else { 0 }])).unwrap();
    assert_eq!(dark_corners(&scaled), [true, false, true, false]);
}

#[test]
fn image_of_too_many_pixels_is_not_decoded() {
    let mut bytes = photo(16, 8, 1);
    let frame = bytes.windows(2).position(|marker| marker == b"\xff\xc0").unwrap();
    bytes[frame + 5..frame + 9].fill(0xea);
    let error = read("", bytes).unwrap_err();
    assert!(error.code() == "image.too_wide" && error.message().contains("over 67 million pixels"), "{error}");
}

#[test]
fn piped_recording_is_whole_and_a_cut_gif_is_not_and_text_may_begin_like_a_tag() {
    let mut piped = wav(2);
    let data = piped.windows(4).position(|word| word == b"data").unwrap();
    for place in [4, data + 4] {
        piped[place..place + 4].fill(0xff);
    }
    assert_eq!(seen("a.wav", piped), seen("a.wav", wav(2)));

    let gif = b"GIF89a\x01\0\x01\0\0\0\0,\0\0\0\0\x01\0\x01\0\0\x02\x02D\x01\0;";
    assert_eq!(read("a.gif", gif.to_vec()).unwrap().kind(), MediaKind::Image);
    assert_eq!(seen("a.gif", &gif[..gif.len() - 3]), "image.damaged");
    assert_eq!(read("a.csv", b"ID3,city\n1,Z\xfcrich\n".to_vec()).unwrap().kind(), MediaKind::Text);
}
