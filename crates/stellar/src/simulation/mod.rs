//! A simulated Stellar network on loopback, for trying and testing payments offline.
//!
//! It answers the part of Horizon's API that wallets use. It checks signatures, sequence numbers, time bounds and fees,
//! and it can lose a reply or lag behind. It keeps balances of lumens only, and has no reserves, trustlines or
//! multiple signers. It has not been compared with a real network.
//!
//! Its passphrase is the test network's, so sign with throwaway keys.
//!
//! ```
//! use keelwork_stellar::simulation::SimulatedNetwork;
//! use keelwork_stellar::{AssetLimit, KeySigner, Stellar, Wallet};
//! use serde_json::{Value, json};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! // Everyone knows this key. Never fund it.
//! let signer = KeySigner::new("SC2YIZLBTXRFNA5FBI45IF5JHRKUKWTBHCNMV2DPPMHKZC2DTT4KAX6R")?;
//! let payee = "GDEM72GDLZLBPGF7Q4MF3JG3BKL6CXIVIALNUSGU5M6ASNJMAYHKYNWR";
//! let network = SimulatedNetwork::start(&[&signer.address(), payee]).await?;
//! let stellar = Stellar::new()
//!     .configure(|options| options.horizon_url = Some(network.url().to_owned()))
//!     .wallet("home", Wallet::new(signer.address()).owner("ada").limit("XLM", AssetLimit::new("50", "100")))
//!     .signer("home", signer);
//! let agent = keelwork::without_model().plugin(stellar).grant("wallet.pay").build().await?;
//!
//! let session = agent.session("ada", "rent").await?;
//! let order = json!({"wallet": "home", "destination": payee, "amount": "25"});
//! let prepared = session.call("wallet.prepare_payment", order).await?.result.unwrap();
//! let prepared: Value = serde_json::from_str(&prepared.parts.text())?;
//! let payment = json!({"wallet": "home", "envelope": prepared["envelope"], "hash": prepared["hash"]});
//! let asked = session.call("wallet.submit_payment", payment).await?;
//! session.approve(&asked.approvals[0].approval).await?;
//! assert_eq!(network.balance(payee), Some(10_250_000_000));
//! # Ok(())
//! # }
//! ```

mod api;
mod chain;
mod http;

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::{collections::VecDeque, io};

pub use chain::{Chain, Holding, Included, PASSPHRASE};
use tokio::{net::TcpListener, sync::Barrier, task::AbortHandle};

/// What goes wrong with one submission.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Mishap {
    /// It is applied, and the connection is dropped.
    ReplyLost,
    /// It is not applied, and the answer is 504.
    TimedOut,
    /// It is applied, and then sent again by a proxy, which passes on the second answer.
    Resent,
}

/// The ledger, and the faults of the server in front of it.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct NetworkState {
    /// The ledger as it really is.
    pub chain: Chain,
    /// While it is set, reads see this in place of the chain.
    pub view: Option<Chain>,
    /// While it is set, all reads but the root's see this: a replica that is behind the one that serves the root.
    pub replica: Option<Chain>,
    /// One is taken for each submission.
    pub mishaps: VecDeque<Mishap>,
    /// Every envelope that was submitted.
    pub received: Vec<String>,
    /// Reads whose path starts with this get a proxy's 404 page.
    pub misrouted: Option<&'static str>,
    /// The next request meets here twice before it is looked at: once to say that it has come, and once to go on.
    pub hold: Option<Arc<Barrier>>,
}

/// A server on a free loopback port, with a ledger in memory. It stops when it is dropped.
#[derive(Debug)]
pub struct SimulatedNetwork {
    url: String,
    state: Arc<Mutex<NetworkState>>,
    serving: AbortHandle,
}

impl SimulatedNetwork {
    /// Starts a network on which each of `accounts` has 1,000 XLM.
    ///
    /// # Errors
    ///
    /// If no loopback port can be opened.
    pub async fn start(accounts: &[&str]) -> io::Result<Self> {
        let mut state = NetworkState::default();
        let holding = Holding { sequence: 7 << 32, balance: 10_000_000_000, memo_required: false };
        state.chain.accounts.extend(accounts.iter().map(|address| (address.to_string(), holding.clone())));
        let state = Arc::new(Mutex::new(state));
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let url = format!("http://{}", listener.local_addr()?);
        let shared = state.clone();
        let serving = tokio::spawn(async move {
            while let Ok((socket, _)) = listener.accept().await {
                tokio::spawn(http::serve(socket, shared.clone()));
            }
        });
        Ok(Self { url, state, serving: serving.abort_handle() })
    }

    /// The value for the option `horizon_url`.
    pub fn url(&self) -> &str {
        &self.url
    }

    /// The state, to read or to change. No request is answered while it is held.
    pub fn state(&self) -> MutexGuard<'_, NetworkState> {
        lock(&self.state)
    }

    /// How many payments have succeeded.
    pub fn payments(&self) -> usize {
        self.state().chain.history.iter().filter(|included| included.successful).count()
    }

    /// The lumens of the account `address`, if it exists, in stroops. A lumen has ten million.
    pub fn balance(&self, address: &str) -> Option<i64> {
        self.state().chain.accounts.get(address).map(|holding| holding.balance)
    }
}

impl Drop for SimulatedNetwork {
    fn drop(&mut self) {
        self.serving.abort();
    }
}

/// A test's assertion may fail while it holds the state, which is still whole.
fn lock(state: &Mutex<NetworkState>) -> MutexGuard<'_, NetworkState> {
    state.lock().unwrap_or_else(PoisonError::into_inner)
}
