//! Each part of Keelwork, used once as an application would. Nothing here reaches beyond the loopback interface.

mod agent;
mod measuring;
mod network;
