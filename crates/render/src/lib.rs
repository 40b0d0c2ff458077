//! Live event feeds and state snapshots, for showing a session in a user interface.
//!
//! A [feed](Feeds) replays a session's events from a cursor, then streams new events as any process writes them. A
//! [surface](Surfaces) is a named JSON snapshot, such as a shopping cart, that a tool or your application publishes.
//!
//! Use this crate to serve feeds or surfaces over your own transport. For HTTP, `keelwork-server` already serves both.
//! Turn it on with the `render` feature of `keelwork`. Then add [`RenderPlugin`] to your agent, or create
//! [`JournalFeeds`] and [`JournalSurfaces`] directly:
//!
//! ```
//! use std::sync::Arc;
//!
//! use futures_util::StreamExt;
//! use keelwork_core::{Key, Seq, SessionKey, sessions::Sessions};
//! use keelwork_render::{Feeds, Follow, Frame, JournalFeeds, JournalSurfaces, Publish, Surfaces};
//! use keelwork_sessions::{MemoryLog, SessionManager};
//! use serde_json::json;
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> keelwork_core::Result<()> {
//! let log = Arc::new(MemoryLog::new());
//! let sessions = Arc::new(SessionManager::new(log.clone()));
//! let key = SessionKey::new("user-1", "order-7")?;
//! sessions.open(key.clone().into()).await?;
//!
//! let mut feed = JournalFeeds::new(sessions.clone(), log).follow(Follow::new(key.clone(), Seq(0))).await?;
//! assert_eq!(feed.next().await.transpose()?, Some(Frame::Ready(Seq(0))));
//!
//! let cart = Publish::new("cart", Key::new("add-tea")?, json!({ "items": ["tea"] }));
//! assert_eq!(JournalSurfaces::new(sessions).publish(&key, cart).await?, 1);
//! let Some(Frame::Event(event)) = feed.next().await.transpose()? else { unreachable!() };
//! assert_eq!(event.kind(), "surface.published");
//! # Ok(())
//! # }
//! ```

mod feed;
mod plugin;
mod surface;

pub use feed::{Feed, FeedPage, Feeds, Follow, Frame, JournalFeeds, Projection, stale_cursor};
pub use plugin::RenderPlugin;
pub use surface::{JournalSurfaces, Publish, Surface, Surfaces};
