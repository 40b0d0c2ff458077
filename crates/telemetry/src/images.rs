//! Finds the images that text carries in base64.

const NOTE: &str = "[image omitted]";
const SCHEME: &[u8] = b"data:image";
/// How PNG, JPEG, GIF and WebP files begin. Some writers of JSON escape each slash.
const SIGNATURES: [&str; 5] = ["iVBORw0KGgo", "/9j/", r"\/9j\/", "R0lGOD", "UklGR"];
/// With fewer bytes than this, a signature is chance.
const LEAST_BYTES: usize = 64;

/// `text` with a note in place of each image, whether that is a `data:` URL or bare.
pub(crate) fn omit(text: &str) -> String {
    let mut kept = String::new();
    let mut copied = 0;
    let mut place = 0;
    while place < text.len() {
        let rest = &text.as_bytes()[place..];
        // An image is all ASCII, so both its ends are between characters.
        let Some(length) = url(rest).or_else(|| bare(rest)) else {
            place += 1;
            continue;
        };
        kept.extend([&text[copied..place], NOTE]);
        place += length;
        copied = place;
    }
    kept + &text[copied..]
}

/// The length of the `data:` URL of an image that `text` begins with.
fn url(text: &[u8]) -> Option<usize> {
    let (_, rest) = text.split_at_checked(SCHEME.len()).filter(|(scheme, _)| scheme.eq_ignore_ascii_case(SCHEME))?;
    let kind = rest.iter().take_while(|byte| byte.is_ascii_alphanumeric() || br"\/+;=.-".contains(byte)).count();
    Some(SCHEME.len() + kind + 1 + encoded(rest[kind..].strip_prefix(b",")?))
}

fn bare(text: &[u8]) -> Option<usize> {
    let is_signed = SIGNATURES.iter().any(|signature| text.starts_with(signature.as_bytes()));
    is_signed.then(|| encoded(text)).filter(|length| *length >= LEAST_BYTES)
}

/// The length of the encoded data that `text` begins with. Encoders that wrap it do so at 60 to 76 columns.
fn encoded(text: &[u8]) -> usize {
    let mut length = 0;
    let mut column = 0;
    loop {
        let wraps = (60..=76).contains(&column) && text[length - 1] != b'=';
        let (bytes, next_column) = match &text[length..] {
            [byte, ..] if byte.is_ascii_alphanumeric() || b"+/=-_%".contains(byte) => (1, column + 1),
            [b'\\', b'/', ..] => (2, column + 1),
            [b'\n', ..] if wraps => (1, 0),
            [b'\r', b'\n', ..] | [b'\\', b'n', ..] if wraps => (2, 0),
            _ => return length,
        };
        length += bytes;
        column = next_column;
    }
}
