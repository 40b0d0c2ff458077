//! What a ledger has set aside for a turn, under its owner's cap or its group's.

use keelwork_core::{Result, SessionKey, Unique, Usd};

use crate::Ledger;

/// A turn's claim on one of the ledger's documents. The default holds nothing.
#[derive(Debug, Default)]
pub(crate) struct Reservation(Option<Held>);

#[derive(Debug)]
struct Held {
    document: SessionKey,
    id: Unique,
    amount: Usd,
    used: Usd,
}

/// How a call came to be paid for, if it did.
pub(crate) enum Cover {
    /// By what was set aside before.
    Earlier,
    /// By this new reservation.
    New { id: Unique, amount: Usd },
    /// The cap leaves too little.
    Refused,
}

impl Reservation {
    pub(crate) fn is_held(&self) -> bool {
        self.0.is_some()
    }

    /// Makes sure that `needed` is set aside in `document`, within `cap`.
    pub(crate) async fn cover(
        &mut self,
        ledger: &Ledger,
        document: SessionKey,
        needed: Usd,
        cap: Usd,
    ) -> Result<Cover> {
        if self.0.as_ref().is_some_and(|held| held.document == document && held.used + needed <= held.amount) {
            return Ok(Cover::Earlier);
        }
        self.settle(ledger).await?;
        // Noted first, so that it is settled even if this future is dropped while the commit is under way.
        let id = Unique::random();
        let held = self.0.insert(Held { document, id, amount: Usd::default(), used: Usd::default() });
        let Some(amount) = ledger.reserve(&held.document, id, needed, cap).await? else {
            self.0 = None;
            return Ok(Cover::Refused);
        };
        held.amount = amount;
        Ok(Cover::New { id, amount })
    }

    pub(crate) fn draw(&mut self, cost: Usd) {
        if let Some(held) = &mut self.0 {
            held.used = held.used + cost;
        }
    }

    /// Gives back what is left. If that fails, all of it stays counted.
    pub(crate) async fn settle(&mut self, ledger: &Ledger) -> Result<()> {
        if let Some(Held { document, id, used, .. }) = &self.0 {
            ledger.settle(document, *id, *used).await?;
        }
        self.0 = None;
        Ok(())
    }
}
