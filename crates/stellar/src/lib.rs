//! Lets an agent make Stellar payments. A person approves each payment, and none is sent twice.
//!
//! Turn on the `stellar` feature of `keelwork`, and add the [`Stellar`] plugin with a [`Wallet`].
//!
//! The tool `wallet.prepare_payment` checks a payment and builds its unsigned transaction envelope.
//! `wallet.submit_payment` needs the grant `wallet.pay` and an approval, which shows the payment as decoded from that
//! envelope. Each account has at most one payment in flight, across all sessions, owners and processes. If the reply to
//! a submission is lost, the ledger is checked to learn whether the payment was made.
//!
//! The default network is the test network. This crate is tested against the [`simulation`] that it exports, and has
//! not been run against a Stellar network. It reaches the ledger through Horizon, which Stellar is retiring. To reach
//! the ledger in another way, see the [`network`] module.
//!
//! ```
//! use keelwork_stellar::{AssetLimit, Stellar, Wallet};
//! use serde_json::json;
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> keelwork::Result<()> {
//! let wallet = Wallet::new("GAB2CB576PHBBPQ5ODORRZ2LYCMWPZGWGCN2KDK7DXOIMZASKUY3QZ6Q")
//!     .owner("ada")
//!     .limit("XLM", AssetLimit::new("50", "200"));
//! let agent = keelwork::without_model().plugin(Stellar::new().wallet("expenses", wallet)).build().await?;
//!
//! let destination = "GCRDYQ3FLXUOZXDK5MSA6ZFBSZNK2UWR3GYMJAN4HF2UKBWYTZSCT27H";
//! let order = json!({"wallet": "expenses", "destination": destination, "amount": "50.01"});
//! let outcome = agent.session("ada", "rent").await?.call("wallet.prepare_payment", order).await?;
//! assert!(outcome.result.unwrap().parts.text().contains("limit of 50 for one payment"));
//! # Ok(())
//! # }
//! ```

mod address;
mod amount;
mod asset;
mod horizon;
mod memo;
pub mod network;
mod options;
mod payment;
mod payments;
mod plugin;
mod proof;
mod records;
mod signer;
pub mod simulation;
mod stale;
mod state;
mod tools;
#[cfg(test)]
mod vectors;
mod wallets;

pub use options::{AssetLimit, StellarOptions, Wallet};
pub use plugin::Stellar;
pub use signer::{KeySigner, SignRequest, Signer};
pub use wallets::{WalletStatus, Wallets};
