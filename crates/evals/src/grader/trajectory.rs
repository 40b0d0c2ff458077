//! The grader of which tools were called, and how that went.

use keelwork_core::{Result, async_trait, message::ToolStatus};
use serde::Deserialize;
use serde_json::{Map, Value};

use super::{Case, Grade, Grader, brief};
use crate::ToolStep;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Trajectory {
    calls: Vec<Expected>,
    order: Order,
    forbid: Vec<String>,
    max_calls: Option<usize>,
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Order {
    /// In this order, with any others between.
    #[default]
    #[serde(rename = "in_order")]
    Sequence,
    /// These and no others, in this order.
    Exact,
    /// In any order, with any others between.
    Any,
}

/// A call that must be made: a tool's name, or a table.
#[derive(Deserialize)]
#[serde(try_from = "Value")]
struct Expected(Call);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Call {
    tool: String,
    /// Arguments that it must have, among others.
    #[serde(default)]
    arguments: Map<String, Value>,
    /// A call that failed did not do the work, so this is `ok` unless it is set.
    status: Option<ToolStatus>,
}

impl TryFrom<Value> for Expected {
    type Error = String;

    fn try_from(value: Value) -> Result<Self, String> {
        match value {
            Value::String(tool) => Ok(Self(Call { tool, arguments: Map::new(), status: None })),
            table => keelwork_core::json::read(&table).map(Self),
        }
    }
}

impl Expected {
    fn fits(&self, step: &ToolStep) -> bool {
        let Call { tool, arguments, status } = &self.0;
        step.tool == *tool && step.status == status.or(Some(ToolStatus::Ok)) && includes(&step.arguments, arguments)
    }
}

fn includes(actual: &Value, wanted: &Map<String, Value>) -> bool {
    wanted.iter().all(|(key, wanted)| match (actual.get(key), wanted) {
        (Some(actual), Value::Object(wanted)) => includes(actual, wanted),
        (Some(Value::Number(actual)), Value::Number(wanted)) if actual.is_f64() || wanted.is_f64() => {
            actual.as_f64() == wanted.as_f64()
        }
        (actual, wanted) => actual == Some(wanted),
    })
}

impl Trajectory {
    pub(super) fn checked(self) -> Result<Self, String> {
        if self.calls.is_empty() && self.forbid.is_empty() && self.max_calls.is_none() && self.order != Order::Exact {
            Err("it would pass every trial; give it `calls`, `forbid` or `max_calls`".into())
        } else if self.calls.len() > 256 {
            Err("`calls` has more than 256 entries; list fewer".into())
        } else {
            Ok(self)
        }
    }

    fn fault(&self, made: &[&ToolStep]) -> Option<String> {
        if let Some(call) = made.iter().find(|call| self.forbid.contains(&call.tool)) {
            return Some(format!("`{}` must not be called", call.tool));
        }
        let most = self.max_calls.into_iter().chain((self.order == Order::Exact).then_some(self.calls.len())).min();
        if let Some(most) = most.filter(|most| made.len() > *most) {
            return Some(format!("there were {} calls, and the maximum is {most}", made.len()));
        }
        let mut rest = made.iter();
        let mut holders = vec![None; made.len()];
        let (_, Expected(missing)) = self.calls.iter().enumerate().find(|(index, expected)| match self.order {
            Order::Any => !self.assign(*index, made, &mut holders, &mut vec![false; made.len()]),
            Order::Exact | Order::Sequence => !rest.any(|call| expected.fits(call)),
        })?;
        let Call { tool, arguments, status } = missing;
        let with =
            if arguments.is_empty() { String::new() } else { format!(" with {}", Value::from(arguments.clone())) };
        let how = if status.is_some() { "had the expected status" } else { "succeeded" };
        let place = if self.calls.len() > 1 && self.order != Order::Any { " in the expected order" } else { "" };
        Some(format!("no call of `{tool}`{with} {how}{place}"))
    }

    /// Finds the expected call `index` a call of its own, moving earlier ones to others that fit them if need be.
    fn assign(&self, index: usize, made: &[&ToolStep], holders: &mut [Option<usize>], tried: &mut [bool]) -> bool {
        for (at, call) in made.iter().enumerate() {
            if self.calls[index].fits(call)
                && !std::mem::replace(&mut tried[at], true)
                && holders[at].is_none_or(|holder| self.assign(holder, made, holders, tried))
            {
                holders[at] = Some(index);
                return true;
            }
        }
        false
    }
}

#[async_trait]
impl Grader for Trajectory {
    async fn grade(&self, case: &Case) -> Result<Grade> {
        let made: Vec<_> = case.output().calls().collect();
        let shown = made.iter().take(10).map(|call| match call.status {
            Some(ToolStatus::Ok) | None => format!("{} ({})", call.tool, call.status_name()),
            Some(_) => format!("{} ({}: {})", call.tool, call.status_name(), brief(&call.result)),
        });
        let shown: Vec<_> = shown.chain((made.len() > 10).then(|| "and more".into())).collect();
        let evidence =
            if made.is_empty() { "no tool was called".into() } else { format!("called {}", shown.join(", ")) };
        Ok(match self.fault(&made) {
            Some(fault) => Grade::new(false, format!("{fault}; {evidence}")),
            None => Grade::new(true, evidence),
        })
    }
}
