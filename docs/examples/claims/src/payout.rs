//! The payout: an adjuster approves, the money is reserved, the bank confirms within three days, and the customer is told.

use std::{fs, io::Write, path::PathBuf, time::Duration};

use keelwork::{Flow, Role, Settlement, Tool, ToolError};
use schemars::JsonSchema;
use serde::Deserialize;

pub const THREE_DAYS: Duration = Duration::from_secs(3 * 24 * 60 * 60);

#[derive(Deserialize, JsonSchema)]
pub struct Claim {
    pub number: u32,
    pub dollars: u32,
}

/// What the bank's webhook says.
#[derive(Deserialize, JsonSchema)]
struct Paid {
    reference: String,
}

/// This runs again from the top whenever the call continues. A step or a wait that has finished gives what it stored.
async fn pay(bank: Bank, claim: Claim, mut flow: Flow) -> Result<String, ToolError> {
    let reserve = flow.once("reserve", |key| bank.reserve(&claim, key));
    let hold: String = reserve.reconcile(|key| bank.find_hold(key)).await?;
    let Some(paid) = flow.signal::<Paid>(&hold).trusted().within(THREE_DAYS).await? else {
        flow.idempotent("release", |key| bank.record_once(format!("released {hold}"), key)).await?;
        return Ok("The bank did not confirm, and the hold is released.".into());
    };
    flow.idempotent("notify", |key| bank.record_once(format!("notified of {}", paid.reference), key)).await?;
    Ok("Paid.".into())
}

pub fn pay_claim(bank: Bank) -> Tool {
    Tool::durable("pay_claim", "Pay a claim", move |claim, flow| pay(bank.clone(), claim, flow))
        .needs_approval_by(Role::Admin)
        .approval_expires_after(THREE_DAYS)
        .same_effect(|claim: Claim| claim.number)
}

/// Stands in for the bank and the mail server: a file with a line for each thing that they did.
#[derive(Clone)]
pub struct Bank(pub PathBuf);

impl Bank {
    /// It takes no notice of the key, so asking twice would reserve twice.
    pub async fn reserve(&self, claim: &Claim, key: String) -> Result<String, ToolError> {
        let hold = format!("hold-{}", self.lines()?.len() + 1);
        self.record(format!("reserved {hold} of ${} for claim {}", claim.dollars, claim.number), key).await?;
        Ok(hold)
    }

    /// A real bank could still be working on the request. Say `did_not_happen` only once it no longer can.
    pub async fn find_hold(&self, key: String) -> Result<Option<Settlement>, ToolError> {
        let lines = self.lines()?;
        let hold = lines.iter().find(|line| line.ends_with(&key)).and_then(|line| line.split(' ').nth(1));
        Ok(Some(match hold {
            Some(hold) => Settlement::happened("the bank has the hold").with_value(hold),
            None => Settlement::did_not_happen("the bank has no such hold"),
        }))
    }

    async fn record_once(&self, what: String, key: String) -> Result<(), ToolError> {
        if self.lines()?.iter().any(|line| line.ends_with(&key)) { Ok(()) } else { self.record(what, key).await }
    }

    async fn record(&self, what: String, key: String) -> Result<(), ToolError> {
        let mut file = fs::OpenOptions::new().create(true).append(true).open(&self.0)?;
        file.write_all(format!("{what} under {key}\n").as_bytes())?;
        println!("bank: {what}");
        // Its answer takes a while, which is the worst time to be killed.
        tokio::time::sleep(Duration::from_millis(200)).await;
        Ok(())
    }

    pub fn lines(&self) -> Result<Vec<String>, ToolError> {
        let text = if self.0.exists() { fs::read_to_string(&self.0)? } else { String::new() };
        Ok(text.lines().map(str::to_owned).collect())
    }
}
