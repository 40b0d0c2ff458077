//! The fields that every chunk of a reply repeats, such as its id and model. They can be half of its bytes.

/// The last preamble that was read.
#[derive(Default)]
pub(super) struct Preamble {
    /// The preamble, and then the last chunk that was stripped of it.
    buffer: String,
    length: usize,
}

impl Preamble {
    /// The object `json`, without its fields before `choices` if they repeat an earlier chunk's and hold no object or
    /// array.
    pub(super) fn strip<'a>(&'a mut self, json: &'a str) -> &'a str {
        self.buffer.truncate(self.length);
        if let Some(rest) = json.strip_prefix(&self.buffer).filter(|rest| self.length > 0 && rest.starts_with('"')) {
            self.buffer.extend(["{", rest]);
            return &self.buffer[self.length..];
        }
        let nests = json.as_bytes().get(1..).and_then(|fields| memchr::memchr2(b'{', b'[', fields));
        if let Some(preamble) = nests.and_then(|at| json[..=at].strip_suffix(r#""choices":"#))
            && preamble.ends_with(',')
        {
            self.buffer.clear();
            self.buffer.reserve(json.len() + 64);
            self.buffer.push_str(preamble);
            self.length = preamble.len();
        }
        json
    }
}
