//! Named checks, and running them.

use std::{fmt, sync::Arc, time::Duration};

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
pub struct Check<S: ?Sized> {
    name: &'static str,
    promise: &'static str,
    needs: Option<&'static str>,
    run: fn(Arc<S>) -> BoxFuture<'static, Checked>,
}

impl<S: ?Sized> Check<S> {
    /// A check of `promise`, which applies only to subjects with the capability that it `needs`, if any.
    pub fn new(
        name: &'static str,
        promise: &'static str,
        needs: Option<&'static str>,
        run: fn(Arc<S>) -> BoxFuture<'static, Checked>,
    ) -> Self {
        Self { name, promise, needs, run }
    }

    /// Its name, which is also its test's.
    pub fn name(&self) -> &'static str {
        self.name
    }

    /// What it holds the subject to.
    pub fn promise(&self) -> &'static str {
        self.promise
    }

    /// The capability without which it is skipped.
    pub fn needs(&self) -> Option<&'static str> {
        self.needs
    }
}

impl<S: ?Sized> fmt::Debug for Check<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Check").field("name", &self.name).field("needs", &self.needs).finish_non_exhaustive()
    }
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
#[derive(Debug)]
pub struct Kit<S: ?Sized> {
    checks: Vec<Check<S>>,
    lacking: Vec<&'static str>,
    timeout: Duration,
}

impl<S: ?Sized> Kit<S> {
    /// A kit of `checks`, none of which is skipped.
    pub fn new(checks: Vec<Check<S>>) -> Self {
        Self { checks, lacking: Vec::new(), timeout: Duration::from_secs(120) }
    }

    /// Declares that the subject lacks `capability`, so that the checks which need it are skipped.
    ///
    /// # Panics
    ///
    /// If no check needs it, so that a misspelling is noticed.
    #[must_use]
    pub fn without(mut self, capability: &'static str) -> Self {
        let known: std::collections::BTreeSet<_> = self.checks.iter().filter_map(Check::needs).collect();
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

    /// The checks, in order.
    pub fn checks(&self) -> &[Check<S>] {
        &self.checks
    }

    /// Runs the check called `name`. A panic or a hang is a failure, and so is an unknown name.
    pub async fn check(&self, name: &str, subject: Arc<S>) -> Verdict {
        let Some(check) = self.checks.iter().find(|check| check.name == name) else {
            return Verdict::Failed(Failure(format!("this kit has no check `{name}`")));
        };
        if let Some(capability) = check.needs.filter(|needed| self.lacking.contains(needed)) {
            return Verdict::Skipped(capability);
        }
        let seen = match tokio::time::timeout(self.timeout, keelwork_core::catch_panic((check.run)(subject))).await {
            Ok(Some(Ok(()))) => return Verdict::Passed,
            Ok(Some(Err(failure))) => failure.0,
            Ok(None) => "a panic".to_owned(),
            Err(_) => format!("no answer within {:?}", self.timeout),
        };
        Verdict::Failed(Failure(format!("broken promise: {}\nseen: {seen}", check.promise)))
    }

    /// Runs every check, each on a subject from `fresh`.
    pub async fn run<F: Future<Output = Arc<S>>>(&self, mut fresh: impl FnMut() -> F) -> Report {
        let mut verdicts = Vec::new();
        for check in &self.checks {
            verdicts.push((check.name, self.check(check.name, fresh().await).await));
        }
        Report { verdicts }
    }

    /// The body of a test that a kit's macro makes.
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
