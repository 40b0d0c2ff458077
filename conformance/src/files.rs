//! Small, sound files for tests of agents that read documents or audio.

use std::fmt::Write;

/// A PDF of this many blank pages.
pub fn pdf(pages: usize) -> Vec<u8> {
    let kids: Vec<_> = (0..pages).map(|page| format!("{} 0 R", page + 3)).collect();
    let tree = format!("<</Type/Pages/Count {pages}/Kids[{}]>>", kids.join(" "));
    let mut objects = vec!["<</Type/Catalog/Pages 2 0 R>>", &tree];
    objects.resize(pages + 2, "<</Type/Page/Parent 2 0 R/MediaBox[0 0 595 842]>>");

    let size = objects.len() + 1;
    let mut file = String::from("%PDF-1.4\n");
    let mut index = format!("xref\n0 {size}\n0000000000 65535 f \n");
    for (number, object) in (1..).zip(objects) {
        _ = writeln!(index, "{:010} 00000 n ", file.len());
        _ = writeln!(file, "{number} 0 obj\n{object}\nendobj");
    }
    format!("{file}{index}trailer\n<</Size {size}/Root 1 0 R>>\nstartxref\n{}\n%%EOF\n", file.len()).into_bytes()
}

/// A WAV file of this many seconds of silence, with one byte a sample.
pub fn wav(seconds: u16) -> Vec<u8> {
    const RATE: u32 = 8000;
    let samples = RATE * u32::from(seconds);
    let one = &1_u16.to_le_bytes()[..];
    // PCM, one channel, samples and bytes a second, bytes and bits a sample.
    let format = [one, one, &RATE.to_le_bytes(), &RATE.to_le_bytes(), one, &8_u16.to_le_bytes()].concat();
    let chunk = |name: &[u8], body: &[u8]| [name, &(body.len() as u32).to_le_bytes(), body].concat();
    let body = [b"WAVE".to_vec(), chunk(b"fmt ", &format), chunk(b"data", &vec![0x80; samples as usize])];
    chunk(b"RIFF", &body.concat())
}
