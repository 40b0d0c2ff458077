//! Checking a host's bindings, and recording the sound ones on their ports.

use keelwork_core::plugin::Relation;
use keelwork_support::spelling::closest;

use super::{Roster, ports::PortTable};
use crate::problem::listed;
use crate::{Problem, ProblemKind};

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Binding {
    /// `None` binds the port for everyone.
    pub(crate) consumer: Option<String>,
    pub(crate) port: String,
    pub(crate) provider: String,
}

pub(super) fn apply(bindings: &[Binding], roster: &Roster, ports: &mut PortTable<'_>, problems: &mut Vec<Problem>) {
    // Judged before any is applied, so that one faulty binding does not hide another on the same port.
    let judged: Vec<_> = bindings.iter().map(|binding| binding.judge(roster, ports)).collect();
    for (binding, judged) in bindings.iter().zip(judged) {
        let problem = match judged {
            Ok(Some(sound)) => match binding.record(sound, roster, ports) {
                None => continue,
                contradiction => contradiction,
            },
            Ok(None) => None,
            Err(problem) => Some(problem),
        };
        problems.extend(problem.map(|problem| *problem));
        binding.cast_doubt(roster, ports);
    }
}

/// A binding whose plugins exist and have its port.
struct Sound {
    consumer: Option<usize>,
    provider: usize,
}

impl Binding {
    /// `None` if an earlier problem makes it impossible to tell.
    fn judge(&self, roster: &Roster, ports: &PortTable<'_>) -> Result<Option<Sound>, Box<Problem>> {
        let Self { port: name, provider: id, .. } = self;
        let find = |id: &str| {
            roster.position(id).ok_or_else(|| {
                let absent = roster.absence(id);
                self.problem(format!("names `{id}`, {}", absent.clause), absent.remedy("the binding"))
            })
        };
        let consumer = self.consumer.as_deref().map(find).transpose()?;
        let provider = find(id)?;
        let port = ports.get(name.as_str());
        if self.ids().any(|id| roster.is_in_doubt(id)) || port.is_some_and(|port| port.in_doubt) {
            return Ok(None);
        }
        if !roster.entries[provider].provides(name) {
            let providers = port.into_iter().flat_map(|port| port.plugins(Relation::Provides));
            let providers: Vec<_> = providers.map(|provider| roster.entries[provider].id()).collect();
            let remedy = match self.meant_port(ports) {
                Some(meant) if meant != name => format!("Did you mean the port `{meant}`?"),
                _ if providers.is_empty() => "Remove the binding: no plugin provides that port".to_owned(),
                _ => format!("Bind it to a provider; the graph has {}", listed(providers)),
            };
            return Err(self.problem(format!("names `{id}`, which does not provide that port"), remedy));
        }
        if let Some(consumer) = consumer.map(|consumer| &roster.entries[consumer])
            && !consumer.consumes(name)
        {
            let fault = format!("has no effect, because `{}` neither requires nor uses that port", consumer.id());
            return Err(self.problem(fault, "Remove the binding, or apply it to a plugin that uses the port"));
        }
        Ok(Some(Sound { consumer, provider }))
    }

    /// Gives the problem if it contradicts a binding recorded before.
    fn record(&self, sound: Sound, roster: &Roster, ports: &mut PortTable<'_>) -> Option<Box<Problem>> {
        let port = ports.get_mut(self.port.as_str())?;
        let rival = match sound.consumer {
            Some(consumer) => *port.bound_for.entry(consumer).or_insert(Some(sound.provider)),
            None => {
                port.bound.push(sound.provider);
                let per_turn = roster.entries[sound.provider].per_turn();
                port.bound.iter().copied().find(|bound| roster.entries[*bound].per_turn() == per_turn)
            }
        };
        let rival = rival.filter(|rival| *rival != sound.provider)?;
        let both = listed([roster.entries[rival].id(), &self.provider]);
        Some(self.problem(format!("is made twice, to {both}"), "Keep one of the two"))
    }

    /// Marks what this binding was probably meant to settle, so that its being unsettled is not reported as well.
    fn cast_doubt(&self, roster: &Roster, ports: &mut PortTable<'_>) {
        let Some(port) = self.meant_port(ports).and_then(|name| ports.get_mut(name)) else { return };
        let Some(id) = &self.consumer else { return port.in_doubt = true };
        if let Some(consumer) = roster.position(id).or_else(|| roster.position(roster.absence(id).meant?)) {
            port.bound_for.insert(consumer, None);
        }
    }

    fn meant_port(&self, ports: &PortTable<'_>) -> Option<&'static str> {
        let exact = ports.get_key_value(self.port.as_str()).map(|(name, _)| *name);
        exact.or_else(|| closest(&self.port, ports.keys().copied()))
    }

    fn ids(&self) -> impl Iterator<Item = &str> {
        self.consumer.as_deref().into_iter().chain([self.provider.as_str()])
    }

    fn problem(&self, fault: String, remedy: impl AsRef<str>) -> Box<Problem> {
        let whose = self.consumer.as_ref().map(|id| format!(" for `{id}`")).unwrap_or_default();
        let cause = format!("the binding of `{}`{whose} {fault}", self.port);
        Box::new(Problem::new(ProblemKind::InvalidBinding, self.ids(), cause, remedy).at_port(&self.port))
    }
}
