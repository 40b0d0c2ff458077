//! The crash explorer: it breaks a scenario in every place, one place at a time, and checks what recovery makes of it.
//!
//! A scenario is your program's `main`. It builds its agent on the store, the model and the tools that a [`Process`]
//! gives it. After a crash it is run again from the top on the same store, as a restarted program would be.
//!
//! ```
//! use keelwork_conformance::explorer::Explorer;
//! use keelwork_core::sessions::{Begin, Begun, NewTurn, Sessions};
//! use keelwork_core::{Key, SessionKey, turn::Ending};
//! use keelwork_sessions::{MemoryLog, SessionManager};
//!
//! let report = Explorer::new(|_| async { Ok(MemoryLog::new()) }).run(|process| async move {
//!     let (sessions, key) = (SessionManager::new(process.log()), SessionKey::new("user-1", "chat")?);
//!     sessions.open(key.clone().into()).await?;
//!     let mut hello = NewTurn::message("Hello");
//!     hello.key = Some(Key::new("first")?);
//!     if let Begun::Held(turn) = sessions.begin(Begin::new(key.clone(), hello)).await? {
//!         turn.end(Ending::Completed).await?;
//!     }
//!     assert_eq!(sessions.state(&key).await?.history().len(), 1);
//!     Ok(())
//! })?;
//! report.assert_clean();
//! # Ok::<(), keelwork_core::Error>(())
//! ```
//!
//! [`Fault`] lists what is done to a scenario, and [`Promise`] what is checked. [`Monitor`] does the checking alone,
//! for tests that bring their own faults.

mod clock;
mod explore;
mod faulty;
mod flow;
mod monitor;
mod point;
mod process;
mod renames;
mod report;
mod run;

pub use explore::Explorer;
pub use monitor::{Monitor, Promise, Violation};
pub use point::{Fault, Point};
pub use process::Process;
pub use report::{Exploration, Finding};
