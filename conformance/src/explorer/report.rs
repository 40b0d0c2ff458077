//! What an exploration found.

use std::fmt;

use super::{Point, Violation};

/// The most findings that are printed. One bug is usually met at many points.
const SHOWN: usize = 5;

/// The points that were tried, and what went wrong at them.
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use = "look at the findings, or call `assert_clean`"]
pub struct Exploration {
    pub(super) points: Vec<Point>,
    pub(super) findings: Vec<Finding>,
}

/// A run that broke promises.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Finding {
    /// What was done to the run. `None` for the first run, to which nothing is done.
    pub point: Option<Point>,
    /// At least one.
    pub violations: Vec<Violation>,
}

impl Exploration {
    /// The points that were tried, in order. There are none if the scenario does not finish even without a fault.
    pub fn points(&self) -> &[Point] {
        &self.points
    }

    /// The runs that broke promises, in order.
    pub fn findings(&self) -> &[Finding] {
        &self.findings
    }

    /// Ends a test.
    ///
    /// # Panics
    ///
    /// With the report, if anything was found.
    #[track_caller]
    pub fn assert_clean(&self) {
        assert!(self.findings.is_empty(), "{self}");
    }
}

impl fmt::Display for Exploration {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} of {} runs broke a promise", self.findings.len(), self.points.len() + 1)?;
        self.findings.iter().take(SHOWN).try_for_each(|finding| write!(f, "\n\n{finding}"))?;
        match self.findings.len().saturating_sub(SHOWN) {
            0 => Ok(()),
            more => write!(f, "\n\nand {more} more"),
        }
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.point {
            Some(point) => write!(f, "With {point}:")?,
            None => f.write_str("With no fault at all:")?,
        }
        self.violations.iter().try_for_each(|violation| write!(f, "\n  {violation}"))?;
        self.point.iter().try_for_each(|point| write!(f, "\n  Rerun it alone with `.only({:?})`.", point.id()))
    }
}
