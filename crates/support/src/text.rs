//! Bytes of any encoding as text.

use std::{borrow::Cow, collections::BTreeSet};

use chardetng::{EncodingDetector, Iso2022JpDetection, Utf8Detection};
pub use encoding_rs::Encoding;
use encoding_rs::{UTF_8, UTF_16BE, UTF_16LE, WINDOWS_1252};

/// How much text a legacy encoding is guessed from.
const SAMPLE_BYTES: usize = 64 << 10;

/// What [`decode`] made of some bytes.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Decoded<'a> {
    /// The text, without its byte order mark. Line endings are as they were.
    pub text: Cow<'a, str>,
    /// The encoding that it was in.
    pub encoding: &'static Encoding,
    /// The byte order mark, which is empty if there was none.
    pub bom: &'a [u8],
    /// Whether some bytes were not valid in that encoding. They are U+FFFD in `text`.
    pub damaged: bool,
}

impl Decoded<'_> {
    /// Whether the encoding is UTF-8 or UTF-16, and so is no guess.
    pub fn is_unicode(&self) -> bool {
        [UTF_8, UTF_16LE, UTF_16BE].contains(&self.encoding)
    }

    /// The text with LF in place of CRLF, or of CR if that ends all its lines.
    pub fn with_lf(&self) -> String {
        if self.text.contains('\n') { self.text.replace("\r\n", "\n") } else { self.text.replace('\r', "\n") }
    }

    /// The first line, counted from 1, that has a NUL or a damaged character.
    pub fn first_bad_line(&self) -> Option<usize> {
        let at = self.text.find(|c| c == '\0' || (self.damaged && c == char::REPLACEMENT_CHARACTER))?;
        Some(self.text[..at].replace("\r\n", "\n").matches(['\n', '\r']).count() + 1)
    }
}

/// Decodes `bytes` by their byte order mark, else as `declared`, else as the encoding that they appear to have.
///
/// ```
/// use keelwork_support::text::decode;
///
/// assert_eq!(decode(b"Gr\xfc\xdfe aus Z\xfcrich", None).text, "Grüße aus Zürich");
/// assert_eq!(decode(b"\xff\xfeh\0i\0", None).text, "hi");
/// ```
pub fn decode<'a>(bytes: &'a [u8], declared: Option<&'static Encoding>) -> Decoded<'a> {
    let (encoding, mark) = Encoding::for_bom(bytes).unwrap_or_else(|| (declared.unwrap_or_else(|| guess(bytes)), 0));
    let (bom, body) = bytes.split_at(mark);
    let (text, damaged) = encoding.decode_without_bom_handling(body);
    Decoded { text, encoding, bom, damaged }
}

/// `chardetng` knows neither UTF-16 nor damaged UTF-8, so those are told apart first.
fn guess(bytes: &[u8]) -> &'static Encoding {
    match bytes {
        [9..=255, 0, 9..=255, 0, ..] => UTF_16LE,
        [0, 9..=255, 0, 9..=255, ..] => UTF_16BE,
        _ if is_mostly_utf8(bytes) => UTF_8,
        _ => {
            let end = bytes.len().min(Encoding::ascii_valid_up_to(bytes) + SAMPLE_BYTES);
            let mut detector = EncodingDetector::new(Iso2022JpDetection::Deny);
            detector.feed(&bytes[..end], end == bytes.len());
            let guess = detector.guess(None, Utf8Detection::Deny);
            if rests_on_one_character(guess, &bytes[..end]) { WINDOWS_1252 } else { guess }
        }
    }
}

/// Whether `guess` reads at most one character differently from Windows-1252, the commonest legacy encoding. That is
/// too little to go on: it would turn the `£` of a price list into a Polish `Ł`.
fn rests_on_one_character(guess: &'static Encoding, sample: &[u8]) -> bool {
    let read = |encoding: &'static Encoding, byte: u8| encoding.decode_without_bom_handling(&[byte]).0.into_owned();
    let bytes: BTreeSet<_> = sample.iter().copied().filter(|byte| !byte.is_ascii()).collect();
    guess.is_single_byte()
        && bytes.into_iter().filter(|byte| read(guess, *byte) != read(WINDOWS_1252, *byte)).count() <= 1
}

/// Whether at least half of what is not ASCII is valid UTF-8, which in other encodings happens only here and there.
fn is_mostly_utf8(bytes: &[u8]) -> bool {
    let valid = || bytes.utf8_chunks().flat_map(|chunk| chunk.valid().chars()).filter(|c| !c.is_ascii()).count();
    let invalid = || bytes.utf8_chunks().filter(|chunk| !chunk.invalid().is_empty()).count();
    Encoding::utf8_valid_up_to(bytes) == bytes.len() || valid() >= invalid()
}
