//! The server, as clients meet it on a loopback socket.

mod access;
mod client;
mod feeds;
mod limits;
mod openapi;
mod site;
mod turns;
