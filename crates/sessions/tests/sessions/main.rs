//! What the sessions kit leaves out.

mod worker;
