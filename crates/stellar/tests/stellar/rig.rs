//! An agent with one wallet, and the steps of a payment.

use std::sync::Arc;

use keelwork::log::SessionLog;
use keelwork::message::{ToolResult, ToolStatus};
use keelwork::{Agent, Outcome, Session, sessions::MemoryLog};
use keelwork_stellar::simulation::{Mishap, PASSPHRASE, SimulatedNetwork};
use keelwork_stellar::{AssetLimit, KeySigner, Stellar, Wallet, Wallets};
use serde_json::{Value, json};
use stellar_strkey::ed25519::PrivateKey;
use stellar_xdr::{Limits, ReadXdr, TransactionEnvelope, TransactionV1Envelope, WriteXdr};

pub(crate) const PAYER: &str = "GAB2CB576PHBBPQ5ODORRZ2LYCMWPZGWGCN2KDK7DXOIMZASKUY3QZ6Q";
pub(crate) const PAYEE: &str = "GCRDYQ3FLXUOZXDK5MSA6ZFBSZNK2UWR3GYMJAN4HF2UKBWYTZSCT27H";
pub(crate) const ISSUER: &str = "GDEM72GDLZLBPGF7Q4MF3JG3BKL6CXIVIALNUSGU5M6ASNJMAYHKYNWR";
pub(crate) const PREPARE: &str = "wallet.prepare_payment";
pub(crate) const SUBMIT: &str = "wallet.submit_payment";
/// Longer than a payment is valid.
pub(crate) const EXPIRY: u32 = 305;

/// A public throwaway key. With `first` 0 it is the payer's.
pub(crate) fn secret(first: u8) -> String {
    PrivateKey(std::array::from_fn(|place| first + place as u8)).as_unredacted().to_string().as_str().to_owned()
}

pub(crate) fn wallet() -> Wallet {
    Wallet::new(PAYER).owner("ada").owner("bob").limit("XLM", AssetLimit::new("50", "100"))
}

pub(crate) fn stellar(horizon: &SimulatedNetwork) -> Stellar {
    Stellar::new()
        .configure(|options| options.horizon_url = Some(horizon.url().to_owned()))
        .wallet("main", wallet())
        .signer("main", KeySigner::new(secret(0)).unwrap())
}

pub(crate) async fn agent(stellar: Stellar, log: Arc<dyn SessionLog>) -> Agent {
    keelwork::without_model().provide("store", log).plugin(stellar).grant("wallet.pay").build().await.unwrap()
}

pub(crate) struct Rig {
    pub(crate) horizon: SimulatedNetwork,
    pub(crate) log: Arc<dyn SessionLog>,
    pub(crate) agent: Agent,
    pub(crate) ada: Session,
    pub(crate) bob: Session,
    pub(crate) wallets: Arc<Wallets>,
}

impl Rig {
    pub(crate) async fn new() -> Self {
        Self::with(|stellar| stellar).await
    }

    pub(crate) async fn with(change: impl FnOnce(Stellar) -> Stellar) -> Self {
        let (horizon, log) = (SimulatedNetwork::start(&[PAYER, PAYEE]).await.unwrap(), Arc::new(MemoryLog::new()));
        let agent = agent(change(stellar(&horizon)), log.clone()).await;
        let (ada, bob) = (agent.session("ada", "a").await.unwrap(), agent.session("bob", "b").await.unwrap());
        Self { horizon, log, wallets: agent.port().unwrap(), agent, ada, bob }
    }

    /// Has Ada pay 10 XLM while the server's view stands still, and returns the arguments of that unknown call.
    pub(crate) async fn doubt(&self, mishap: Mishap) -> Value {
        let prepared = prepare(&self.ada, "10").await;
        {
            let mut world = self.horizon.state();
            world.view = Some(world.chain.clone());
            world.mishaps.push_back(mishap);
        }
        assert_eq!(submit(&self.ada, &prepared).await.status, ToolStatus::Unknown);
        self.horizon.state().view = None;
        prepared
    }
}

pub(crate) fn order(amount: &str) -> Value {
    json!({"wallet": "main", "destination": PAYEE, "amount": amount})
}

pub(crate) fn with(mut object: Value, fields: Value) -> Value {
    object.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    object
}

pub(crate) async fn try_prepare(session: &Session, order: Value) -> ToolResult {
    session.call(PREPARE, order).await.unwrap().result.unwrap()
}

/// What a successful preparation returned.
pub(crate) fn parsed(result: &ToolResult) -> Value {
    assert_eq!(result.status, ToolStatus::Ok, "{}", result.parts.text());
    serde_json::from_str(&result.parts.text()).unwrap()
}

/// The arguments that submit what was prepared.
pub(crate) fn submission(result: &ToolResult) -> Value {
    let prepared = parsed(result);
    json!({"wallet": prepared["wallet"], "envelope": prepared["envelope"], "hash": prepared["hash"]})
}

pub(crate) async fn prepare(session: &Session, amount: &str) -> Value {
    submission(&try_prepare(session, order(amount)).await)
}

pub(crate) async fn request(session: &Session, arguments: &Value) -> Outcome {
    session.call(SUBMIT, arguments.clone()).await.unwrap()
}

/// Submits, and approves if that is asked for.
pub(crate) async fn submit(session: &Session, arguments: &Value) -> ToolResult {
    let outcome = request(session, arguments).await;
    match outcome.approvals.first() {
        Some(asked) => session.approve(&asked.approval).await.unwrap().result.unwrap(),
        None => outcome.result.unwrap(),
    }
}

pub(crate) async fn pay(session: &Session, amount: &str) {
    let result = submit(session, &prepare(session, amount).await).await;
    assert_eq!(result.status, ToolStatus::Ok, "{}", result.parts.text());
}

/// `arguments` with their envelope edited, and the hash to match.
pub(crate) fn forged(arguments: &Value, edit: impl FnOnce(&mut TransactionV1Envelope)) -> Value {
    let envelope = TransactionEnvelope::from_xdr_base64(arguments["envelope"].as_str().unwrap(), Limits::none());
    let Ok(TransactionEnvelope::Tx(mut envelope)) = envelope else { panic!("not a v1 envelope") };
    edit(&mut envelope);
    let hash = envelope.hash(keelwork::Digest::of(PASSPHRASE.as_bytes()).to_bytes()).unwrap();
    let envelope = TransactionEnvelope::Tx(envelope).to_xdr_base64(Limits::none()).unwrap();
    with(arguments.clone(), json!({"envelope": envelope, "hash": keelwork::Digest::from_bytes(hash)}))
}

/// Asserts that the call is known to have done nothing, for the reason with this code.
#[track_caller]
pub(crate) fn assert_refused(result: &ToolResult, code: &str) {
    let text = result.parts.text();
    assert!(matches!(result.status, ToolStatus::Error | ToolStatus::Refused), "{:?}: {text}", result.status);
    assert!(text.contains(&format!("[stellar.{code}]")), "{text}");
}

/// Where the store keeps the state of the wallet `main`.
pub(crate) fn wallet_key() -> keelwork::SessionKey {
    keelwork::SessionKey::new("keelwork", format!("keelwork:stellar:cee0302d59844d32:{PAYER}")).unwrap()
}
