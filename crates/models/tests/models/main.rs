//! The client and the plugin, against servers on loopback.
#![allow(dead_code)]

mod cases;
mod conversation;
mod server;
