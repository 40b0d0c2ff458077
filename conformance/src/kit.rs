//! Named checks, and running them.

use std::{any::Any, fmt, panic::AssertUnwindSafe, sync::Arc, time::Duration};

use futures_util::{FutureExt, future::join_all};
use keelwork_core::BoxFuture;

/// What a check returns.
pub type Checked<T = ()> = Result<T, Failure>;

/// What a check saw that it should not have. Any error converts with `?`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Failure(String);

impl Failure {
    /// A failure that is described by `seen`.
    pub fn new(seen: impl Into<String>) -> Self {
        Self(seen.into())
    }

    /// Long values, such as whole sessions, are quoted only around their first difference.
    pub(crate) fn unequal(what: &str, seen: &dyn fmt::Debug, expected: &dyn fmt::Debug) -> Self {
        const QUOTED: usize = 240;
        let seen = format!("{seen:?}");
        let expected = format!("{expected:?}");
        let alike = seen.chars().zip(expected.chars()).take_while(|(seen, expected)| seen == expected).count();
        let start = if alike < QUOTED * 3 / 4 { 0 } else { alike - QUOTED / 2 };
        let quote = |text: &str| {
            let mut rest = text.chars().skip(start);
            let part: String = rest.by_ref().take(QUOTED).collect();
            format!("{}{part}{}", if start > 0 { "…" } else { "" }, if rest.next().is_some() { "…" } else { "" })
        };
        Self(format!("{what} is {}, not {}", quote(&seen), quote(&expected)))
    }
}

impl<E: std::error::Error> From<E> for Failure {
    #[track_caller]
    fn from(error: E) -> Self {
        Self(format!("unexpected error: {error} (at {})", std::panic::Location::caller()))
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// One promise of a port, and the code that tries it on a subject `S`.
pub(crate) struct Check<S: ?Sized> {
    pub(crate) name: &'static str,
    pub(crate) promise: &'static str,
    /// The capability without which it is skipped.
    pub(crate) needs: Option<&'static str>,
    pub(crate) run: fn(Arc<S>) -> BoxFuture<'static, Checked>,
}

/// What a subject's optional method gives if it is not implemented.
pub(crate) fn lacks<T>(capability: &str) -> Checked<T> {
    Err(Failure(format!("the subject has no `{capability}`; implement it, or declare it under `without`")))
}

/// How one check ended.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Verdict {
    /// The promise was kept.
    Passed,
    /// The promise was broken. The text names it, and what was seen.
    Failed(Failure),
    /// The subject was declared to lack this capability.
    Skipped(&'static str),
}

/// The checks of one port. They run on Tokio, each on a fresh subject.
///
/// A check fails after two minutes (`kit.timeout` changes that), and allows ten seconds for what the port promises at
/// once or within a second.
pub struct Kit<S: ?Sized> {
    checks: Vec<Check<S>>,
    lacking: Vec<&'static str>,
    timeout: Duration,
}

impl<S: ?Sized> Kit<S> {
    /// A kit of `checks`, none of which is skipped.
    pub(crate) fn new(checks: Vec<Check<S>>) -> Self {
        Self { checks, lacking: Vec::new(), timeout: Duration::from_secs(120) }
    }

    /// Declares that the subject lacks `capability`, so that the checks which need it are skipped.
    ///
    /// # Panics
    ///
    /// If no check needs it, so that a misspelling is noticed.
    #[must_use]
    pub fn without(mut self, capability: &'static str) -> Self {
        let known: std::collections::BTreeSet<_> = self.checks.iter().filter_map(|check| check.needs).collect();
        assert!(known.contains(capability), "this kit has no capability `{capability}`; it has {known:?}");
        self.lacking.push(capability);
        self
    }

    /// Sets how long one check may take. The default is two minutes.
    #[must_use]
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = timeout;
        self
    }

    /// The names of the checks, in order. Each is also the name of its test.
    pub fn names(&self) -> impl Iterator<Item = &'static str> {
        self.checks.iter().map(|check| check.name)
    }

    /// Runs the check called `name`. A panic or a hang is a failure, and so is an unknown name.
    pub async fn check(&self, name: &str, subject: Arc<S>) -> Verdict {
        let Some(check) = self.checks.iter().find(|check| check.name == name) else {
            return Verdict::Failed(Failure(format!("this kit has no check `{name}`")));
        };
        if let Some(capability) = check.needs.filter(|needed| self.lacking.contains(needed)) {
            return Verdict::Skipped(capability);
        }
        match self.fault_seen(check, subject).await {
            Some(seen) => Verdict::Failed(Failure(format!("broken promise: {}\nseen: {seen}", check.promise))),
            None => Verdict::Passed,
        }
    }

    /// What `check` saw that it should not have, if anything.
    async fn fault_seen(&self, check: &Check<S>, subject: Arc<S>) -> Option<String> {
        let run = AssertUnwindSafe((check.run)(subject)).catch_unwind();
        match tokio::time::timeout(self.timeout, run).await {
            Ok(Ok(checked)) => checked.err().map(|failure| failure.0),
            Ok(Err(panic)) => Some(describe_panic(&*panic)),
            Err(_) => Some(format!("no answer within {:?}", self.timeout)),
        }
    }

    /// Proves that checks catch the faults that are planted in a subject, and do not merely fail for some other reason.
    ///
    /// Each of `planted` is a fault, the check that must catch it, and words from what that check must report as
    /// `seen`. `broken` makes a subject with the fault. The checks run at the same time.
    ///
    /// # Panics
    ///
    /// With every fault whose check passed, or saw something else.
    pub async fn assert_catches<F>(&self, broken: impl Fn(F) -> Arc<S>, planted: &[(F, &str, &str)])
    where
        F: Copy + fmt::Debug,
    {
        let miss = async |&(fault, name, words): &(F, &str, &str)| {
            let check = self.checks.iter().find(|check| check.name == name);
            let check = check.unwrap_or_else(|| panic!("this kit has no check `{name}`"));
            match self.fault_seen(check, broken(fault)).await {
                Some(seen) if !words.is_empty() && seen.contains(words) => None,
                Some(seen) => Some(format!("{fault:?}: `{name}` should see {words:?}, and saw: {seen}")),
                None => Some(format!("{fault:?}: `{name}` passed")),
            }
        };
        let misses: Vec<_> = join_all(planted.iter().map(miss)).await.into_iter().flatten().collect();
        assert!(misses.is_empty(), "planted faults were not caught:\n{}", misses.join("\n"));
    }

    /// Proves that the list given to [`assert_catches`](Self::assert_catches) leaves out no check.
    ///
    /// # Panics
    ///
    /// With the checks for which no fault is planted.
    #[track_caller]
    pub fn assert_covered_by<F>(&self, planted: &[(F, &str, &str)]) {
        let untried: Vec<_> = self.names().filter(|name| planted.iter().all(|(_, check, _)| check != name)).collect();
        assert!(untried.is_empty(), "no fault is planted for {untried:?}");
    }

    /// Runs every check, each on a subject from `fresh`.
    pub async fn run<F: Future<Output = Arc<S>>>(&self, mut fresh: impl FnMut() -> F) -> Report {
        let mut verdicts = Vec::new();
        for check in &self.checks {
            verdicts.push((check.name, self.check(check.name, fresh().await).await));
        }
        Report { verdicts }
    }

    /// The body of a test that a kit's macro makes. It is public only so that the macro can reach it.
    #[doc(hidden)]
    #[track_caller]
    pub fn test(&self, name: &str, subject: impl Future<Output = Arc<S>>) {
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build();
        match runtime.expect("a Tokio runtime starts").block_on(async { self.check(name, subject.await).await }) {
            Verdict::Passed => {}
            Verdict::Failed(failure) => panic!("{failure}"),
            Verdict::Skipped(capability) => panic!("this check needs `{capability}`, which the subject lacks"),
        }
    }
}

impl<S: ?Sized> fmt::Debug for Kit<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names: Vec<_> = self.names().collect();
        f.debug_struct("Kit").field("checks", &names).field("lacking", &self.lacking).finish_non_exhaustive()
    }
}

fn describe_panic(panic: &(dyn Any + Send)) -> String {
    let text = panic.downcast_ref::<&str>().copied().or(panic.downcast_ref::<String>().map(String::as_str));
    text.map_or_else(|| "a panic".to_owned(), |text| format!("{text:?}, in a panic"))
}

/// The verdicts of a whole kit. It prints one line for each check.
#[derive(Clone, Debug)]
#[must_use]
pub struct Report {
    verdicts: Vec<(&'static str, Verdict)>,
}

impl Report {
    /// Each check's name and verdict.
    pub fn verdicts(&self) -> &[(&'static str, Verdict)] {
        &self.verdicts
    }

    /// The names of the checks that failed.
    pub fn failed(&self) -> Vec<&'static str> {
        let failed = self.verdicts.iter().filter(|(_, verdict)| matches!(verdict, Verdict::Failed(_)));
        failed.map(|(name, _)| *name).collect()
    }

    /// Ends a test.
    ///
    /// # Panics
    ///
    /// With the report, if a check failed.
    #[track_caller]
    pub fn assert_clean(&self) {
        assert!(self.failed().is_empty(), "{self}");
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.verdicts.iter().try_for_each(|(name, verdict)| match verdict {
            Verdict::Passed => writeln!(f, "passed  {name}"),
            Verdict::Failed(failure) => writeln!(f, "FAILED  {name}: {failure}"),
            Verdict::Skipped(capability) => writeln!(f, "skipped {name}: needs `{capability}`"),
        })
    }
}
