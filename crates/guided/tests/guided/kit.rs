//! The actuator's kit, on a sound actuator and on ones with a planted fault.

use std::sync::Arc;

use keelwork_conformance::guided::{Subject, kit};
use keelwork_core::{Error, Grant, Grants, Result, async_trait};
use keelwork_guided::*;
use serde_json::{Value, json};

use crate::device::{Device, key};

#[derive(Clone, Copy, Debug, Default, PartialEq)]
enum Fault {
    #[default]
    None,
    ObservesTheSame,
    ActsTwice,
    GivesNoEvidence,
    NeverAsks,
    ReadsBackByActing,
    ReadsBackFailure,
    CleansUpOnce,
}

#[derive(Clone, Default)]
struct Planted(Device, Fault);

#[async_trait]
impl Subject for Planted {
    async fn open(&self) -> Result<Arc<dyn Actuator>> {
        Ok(Arc::new(self.clone()))
    }

    fn action(&self) -> (Grant, Value) {
        ("click".into(), json!(if self.1 == Fault::GivesNoEvidence { "no evidence" } else { "plain" }))
    }

    async fn effects(&self) -> Result<usize> {
        Ok(self.0.effects.lock().len())
    }
}

#[async_trait]
impl Actuator for Planted {
    fn capabilities(&self) -> Grants {
        self.0.capabilities()
    }

    async fn observe(&self, call: ObserveCall) -> Result<Observation> {
        if self.1 == Fault::ObservesTheSame {
            Ok(Observation::new(1, json!("page")))
        } else {
            self.0.observe(call).await
        }
    }

    async fn act(&self, mut call: OperationCall) -> Result<Finding, ActError> {
        match self.1 {
            Fault::ActsTwice => drop(self.0.act(call.clone()).await),
            Fault::NeverAsks => call = OperationCall::new(call.task, call.proposal, || async { true }),
            _ => {}
        }
        self.0.act(call).await
    }

    async fn read_back(&self, call: OperationCall) -> Result<Finding> {
        match self.1 {
            Fault::ReadsBackByActing => self.0.effects.lock().push(key("again")),
            Fault::ReadsBackFailure => return Ok(Finding::Failed("absent".into())),
            _ => {}
        }
        self.0.read_back(call).await
    }

    async fn clean_up(&self, cleanup: Cleanup) -> Result<()> {
        if self.1 == Fault::CleansUpOnce && self.0.cleanups.lock().contains(&cleanup.reason) {
            return Err(Error::new("device.closed", "the tab is closed already"));
        }
        self.0.clean_up(cleanup).await
    }
}

keelwork_conformance::actuator_tests!(Planted::default());

#[tokio::test]
async fn kit_catches_each_planted_fault() {
    let planted = [
        (Fault::ObservesTheSame, "observations_advance", "[task.stale_observation]"),
        (Fault::ActsTwice, "action_has_one_effect", "the count of effects is 2"),
        (Fault::GivesNoEvidence, "action_has_one_effect", r#"the finding is Succeeded("")"#),
        (Fault::NeverAsks, "action_has_one_effect", "it never called `ensure_current`"),
        (Fault::NeverAsks, "stale_action_has_no_effect", "the count of effects is 1, not 0"),
        (Fault::NeverAsks, "aborted_action_has_no_effect", "the count of effects is 1, not 0"),
        (Fault::ReadsBackByActing, "read_back_tells_the_truth", "effects after reading back is 3"),
        (Fault::ReadsBackByActing, "read_back_settles", "effects after reading back is 3"),
        (Fault::ReadsBackFailure, "read_back_tells_the_truth", "is read back as Failed"),
        (Fault::ReadsBackFailure, "read_back_settles", "is read back as Failed"),
        (Fault::CleansUpOnce, "cleanup_can_be_repeated", "the tab is closed already"),
    ];
    kit().assert_covered_by(&planted);
    kit().assert_catches(|fault| Arc::new(Planted(Device::default(), fault)) as _, &planted).await;
}
