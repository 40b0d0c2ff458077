//! `web_fetch` through an agent. Every name resolves to the test's own server on the loopback address.

mod guarding;
mod limits;
mod reading;
mod site;
