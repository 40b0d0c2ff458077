//! The numbers that clients hand back to say how far they have read.

use keelwork_core::log::Header;
use keelwork_core::{Result, Seq};
use keelwork_render::stale_cursor;

const SEQ_BITS: u32 = 32;
/// The greatest tag that keeps a cursor below 2⁵³, and so exact in JavaScript.
const MAX_TAG: u64 = (1 << 21) - 1;

/// How one session's cursors are written.
///
/// For the first session to have an id, a cursor is just a `seq`. A later one's has a tag above that, taken from its
/// incarnation, so that a client which only hands the number back cannot mistake one session for the other.
#[derive(Clone, Copy)]
pub(crate) struct Cursors {
    tag: u64,
}

impl Cursors {
    pub(crate) fn of(header: &Header, is_id_reused: bool) -> Self {
        let random = u128::from_be_bytes(header.incarnation.0.to_bytes()) as u64;
        Self { tag: if is_id_reused { 1 + random % MAX_TAG } else { 0 } }
    }

    /// The start needs no tag, since nothing is skipped from there.
    pub(crate) fn at(self, seq: Seq) -> u64 {
        if seq == Seq(0) { 0 } else { self.tag << SEQ_BITS | seq.0 }
    }

    /// The place that `cursor` names. A plain `seq` does too if the client has named this session's incarnation.
    pub(crate) fn read(self, cursor: u64, names_incarnation: bool, header: &Header) -> Result<Seq> {
        let tag = cursor >> SEQ_BITS;
        if self.tag == 0 || cursor == 0 || (tag == 0 && names_incarnation) {
            Ok(Seq(cursor))
        } else if tag == self.tag {
            Ok(Seq(cursor - (tag << SEQ_BITS)))
        } else {
            Err(stale_cursor(&header.key))
        }
    }
}
