//! The SQLite store on real files and in real processes.

mod kits;
