//! The `Memory` port: measures the view, and records what must change for it to fit.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::{fmt, ops::Range, sync::Arc};

use keelwork_core::memory::{Fit, Memory, PromptSize};
use keelwork_core::message::{Keep, Message, MessageBody, Parts};
use keelwork_core::model::{Model, ModelErrorKind, ModelRequest, ModelSettings};
use keelwork_core::tool::{Skill, Tool};
use keelwork_core::{Error, Result, TurnNumber, async_trait, state::SessionState};
use keelwork_support::estimate::{Size, excerpt, tokens};
use parking_lot::{Mutex, MutexGuard};
use tracing::Instrument;

use crate::lines::{self, Line};
use crate::plan::{Item, Plan, Role, Situation};
use crate::record::{Compacted, Form, Shortened};
use crate::stand_in::{self, FRAME};
use crate::view::{Reading, View};
use crate::withheld::{Load, Withheld};
use crate::{MemoryOptions, Strategy, condense::Condenser, options::Limits, recall};

/// The standard [`Memory`]: previews and digests for long results, and a window or a summary for old turns.
///
/// # Sizes
///
/// A request and its reply share `budget_tokens`: by default the model's context window, or 64,000 if that is unknown.
/// Of a larger window it takes 200,000 tokens, or twice the longest user's message that is still in view.
/// The reply gets its `max_output_tokens`, up to half the budget. If it has no such limit, it gets a quarter of the
/// budget, up to 16,384 tokens. The rest is for the prompt, in which the system prompt and the tools come first.
///
/// The fit is checked before every model call. Sizes are estimated from the text and corrected by the usage that the
/// provider reports. A reply that carries opaque data, such as encrypted reasoning or a signature, also counts the
/// reasoning tokens reported for it.
///
/// An image, a PDF or a recording counts by its pixels, pages or seconds. Its bytes count too, against the most that the
/// model takes in one request, and space is freed in the same order for either limit.
///
/// A session that fits gets no extra tool unless its model binds its reasoning to the tools, and no event unless it
/// loads a skill whose tools take over 1,000 tokens.
///
/// # What is left out
///
/// A result of over `max_result_tokens` (12,000), or over a quarter of the prompt, becomes a preview of its start and
/// end, a third of that limit in size. When the prompt is full, memory frees space in this order, until the messages
/// take 40% of their room:
///
/// 1. The results of old turns become pointers, but for the last turn's.
/// 2. Those turns become lines, as far as the lines can hold all that the user said.
/// 3. The other results that the model has answered become pointers.
/// 4. The other old turns become lines. If that would cut the user's words, it is done only if the messages still take
///    over two thirds of their room.
/// 5. The current turn's oldest steps go. What the user said stays.
///
/// A call and its result stay or go together. If the request still does not fit, the newest results get shorter
/// previews.
///
/// A line quotes all that the user said in its turn, and the start of the reply. The lines and the summary together
/// take up to a fifth of the messages' room. Beyond that the longest quotes lose their middle, down to 256
/// tokens, and then the oldest lines go, but for the session's first.
///
/// A summary has at most 2,250 tokens. One that is longer, or that the model did not finish, is not used. It is fenced
/// as data. An untrusted result stays fenced in previews, in digests and in what `recall` returns.
///
/// # Skills
///
/// A result of `load_skill` is exempt from `max_result_tokens`: it is cut only if the request cannot hold it. Later it
/// is left out like any other result, and the model can load the skill again.
///
/// A skill cannot be unloaded, so memory bounds its tools. When the system prompt and the tools take over three
/// quarters of the prompt, tools of loaded skills are left out, from the end of the list, until the two take two
/// thirds. When the provider reports an overflow and those tools outweigh the messages, they are cut to a third. A line
/// in the system prompt says how many are missing, and `request.configured` has those that were sent. A new budget
/// starts from the whole list.
///
/// Tools that were offered before a skill was loaded always stay, and so do those of earlier skills of under 1,000
/// tokens. If a matcher loads a skill before a session's first request, only the tools up to `load_skill` and `recall`
/// are sure to.
///
/// # The tool `recall`
///
/// | Arguments | Gives |
/// | --- | --- |
/// | `id`, `offset?` | A page of that message as it was stored, and with the first page its media. Previews, pointers and lines name the id. |
/// | `id`, `query`, `offset?` | The places in it that hold the text, whatever its ASCII case. |
/// | `query` | The same over the whole session, newest first. |
///
/// # Pins
///
/// Pins give way, oldest first, only when a request cannot otherwise fit and they take over half its room or leave none
/// for the newest results.
///
/// # Summaries and overflows
///
/// Memory records what it will leave out before it does so, so a reopened or forked session builds the same request. To
/// have another model write summaries and digests, use `bind_for("memory", "model", ..)`. A turn that has a model of
/// its own uses that one. A digest that lacks one of its tool's ids is not used.
///
/// `recall` is offered once something has been left out, and only beside other tools, since some models take none. A
/// turn with `only_tools` must name it.
///
/// | Case | What happens |
/// | --- | --- |
/// | A message takes over three quarters of the prompt | `turn.refused`, with its size and the limit. Nothing is stored. |
/// | The system prompt, the tools and the current request do not fit | The turn fails with `model.context_overflow`. The next turn leaves that request out. |
/// | The provider reports an overflow | The messages are cut to about a third and sent once more. A second overflow, or nothing to cut, fails the turn in the same way. |
///
/// Memory does not learn a window from overflows. If they recur, set `budget_tokens`.
#[derive(Clone)]
pub struct Compactor {
    options: MemoryOptions,
    model: Option<Arc<dyn Model>>,
    recall: Tool,
    views: Views,
}

/// Finds a session's view. Pointers name the recall tool, so each name has a view of its own.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Views(u64);

impl Views {
    pub(crate) fn of(self, state: &SessionState) -> MutexGuard<'_, View> {
        state.memo().get_or_insert_with(self.0, Mutex::<View>::default).lock()
    }
}

/// The size of a request as it stands.
struct Measured {
    fixed: Size,
    messages: Reading,
}

impl Measured {
    fn tokens(&self) -> u64 {
        self.messages.gauge.count(self.fixed.tokens + self.messages.size.tokens)
    }

    fn has_too_much_media(&self, limits: &Limits) -> bool {
        self.messages.size.media_bytes > limits.profile.media.max_bytes
    }
}

impl Compactor {
    /// A memory with these options.
    pub fn new(options: MemoryOptions) -> Self {
        let mut hasher = DefaultHasher::new();
        options.recall_tool.hash(&mut hasher);
        let views = Views(hasher.finish());
        Self { recall: recall::tool(&options.recall_tool, views), options, model: None, views }
    }

    /// The tool that reads and searches what was left out. Give it to the registry. A model is offered it once
    /// something is left out, or from the start if it binds its reasoning to the tools, and only beside other tools.
    pub fn recall(&self) -> Tool {
        self.recall.clone()
    }

    /// Has `model` write the summaries and digests, in place of the loop's model. A turn that was given a model of its
    /// own uses that one for everything.
    #[must_use]
    pub fn with_model(self, model: Arc<dyn Model>) -> Self {
        Self { model: Some(model), ..self }
    }

    /// Records a preview or a digest for each result that is too large and that no request has held. Returns
    /// whether the session has loaded a skill.
    async fn shorten(&self, fit: Fit<'_>, limits: &Limits) -> Result<bool> {
        let (large, has_loaded_a_skill) = fit.turn.with_state(|state| {
            let mut view = self.views.of(state);
            let history = state.history();
            let unread = (view.follow(state)..history.len()).rev();
            let unsent = unread.take_while(|place| !matches!(history[*place].body(), MessageBody::Assistant(_)));
            let large = unsent.filter(|place| is_large(&history[*place], limits) && !view.is_shortened(*place));
            (large.map(|place| (place, history[place].clone())).collect::<Vec<_>>(), view.has_loaded_a_skill)
        });
        for (place, message) in large.into_iter().rev() {
            let size = limits.result / 3;
            let digest = match stand_in::result_of(&message).and_then(|result| result.keep.as_ref()) {
                Some(Keep::Digest(identifiers)) => {
                    Box::pin(Condenser::new(fit, &self.options, size).digest(&message, identifiers)).await
                }
                Some(Keep::Pinned) | None => None,
            };
            let form = digest.map_or_else(|| stand_in::preview(&message, size, true), Form::Digest);
            fit.turn.append(Shortened::new(place, form).event()?)?;
        }
        Ok(has_loaded_a_skill)
    }

    /// Takes from `offer` the tools of loaded skills that have no room. Returns whether it has just cut them further.
    fn withhold(&self, fit: Fit<'_>, offer: &mut ModelRequest, limits: &Limits) -> Result<bool> {
        let (recorded, withheld) = fit.turn.with_state(|state| {
            let mut view = self.views.of(state);
            view.follow(state);
            // The loop records a request's tools after the fit, so these are still the last request's.
            let unrecorded = || Arc::new(Withheld::keeping(&state.configured().tools, &self.options.recall_tool));
            (view.withheld.is_some(), view.withheld.clone().unwrap_or_else(unrecorded))
        });
        let so_far = withheld.apply(offer.clone(), limits.prompt);
        let mut request = offer.clone();
        let Measured { fixed, messages } = self.fill(fit, &so_far, limits, &mut request);
        let tightened = withheld.tightened(&Load {
            tools: &so_far.tools,
            fixed: fixed.tokens,
            messages: messages.size.tokens,
            gauge: messages.gauge,
            prompt: limits.prompt,
            overflowed: fit.overflowed,
        });
        let Some(tightened) = tightened else {
            if !recorded && withheld.matters(&offer.tools) {
                fit.turn.append(withheld.event()?)?;
            }
            *offer = so_far;
            return Ok(false);
        };
        fit.turn.append(tightened.event()?)?;
        *offer = tightened.apply(offer.clone(), limits.prompt);
        Ok(true)
    }

    /// Gives `request` the view's messages, and of the tools on `offer` those that are of use.
    fn fill(&self, fit: Fit<'_>, offer: &ModelRequest, limits: &Limits, request: &mut ModelRequest) -> Measured {
        fit.turn.with_state(|state| {
            let mut view = self.views.of(state);
            view.read(state, &self.options.recall_tool);
            view.result_tokens = limits.result;
            request.messages = view.messages().unwrap_or(state.history()).clone();
            request.system = offer.system.clone();
            // A tool that came later would cost a model that binds its reasoning all of that.
            let needs_recall = view.messages().is_some() || limits.profile.binds_reasoning;
            // A model that is given no other tool may be unable to call one.
            request.tools = if needs_recall && offer.tools.len() > 1 {
                offer.tools.clone()
            } else {
                offer.tools.iter().filter(|tool| *tool != self.recall.definition()).cloned().collect()
            };
            let messages = view.reading(state, limits.profile.name.as_deref());
            Measured { fixed: view.measure(&request.system, &request.tools), messages }
        })
    }

    /// Records a compaction, unless it could wait and would save little.
    async fn compact(&self, fit: Fit<'_>, offer: &ModelRequest, limits: &Limits, now: &Measured) -> Result<()> {
        let gauge = now.messages.gauge;
        let media_limit = now.has_too_much_media(limits).then_some(limits.profile.media.max_bytes);
        let required = fit.overflowed || now.tokens() > limits.prompt || media_limit.is_some();
        let (situation, past, fixed) = fit.turn.with_state(|state| {
            let mut view = self.views.of(state);
            let fixed = if offer.tools.len() > 1 { view.measure(&offer.system, &offer.tools) } else { now.fixed };
            let limit = gauge.capacity(limits.prompt).saturating_sub(fixed.tokens);
            (self.situation(state, &view, limit, media_limit, fit.overflowed), view.compacted().past(), fixed.tokens)
        });
        let plan = match situation.plan() {
            Ok(plan) if fit.overflowed && plan.saved == 0 => return Err(overflow(now.tokens(), limits)),
            Ok(plan) if required || plan.saved >= situation.limit / 4 => plan,
            Err(_) if media_limit.is_some() => return Err(too_much_media(now.messages.size.media_bytes, limits)),
            Err(least) if required => return Err(overflow(gauge.count(fixed + least), limits)),
            _ => return Ok(()),
        };

        let (events, dropped, leaving, messages) = fit.turn.with_state(|state| {
            let history = state.history();
            let events: Result<Vec<_>> = previews(history, &plan).map(|preview| preview.event()).collect();
            let dropped: Vec<_> = turns_after(state, 0).into_iter().filter(|turn| turn.end <= plan.cut).collect();
            (events, dropped, history[situation.cut..plan.cut].to_vec(), history.len())
        });
        let mut events = events?;

        let span = tracing::info_span!("compact", keelwork.memory.dropped_messages = i64::try_from(leaving.len()).ok());
        let summary = match self.options.strategy == Strategy::Summary && !leaving.is_empty() {
            true => Condenser::new(fit, &self.options, plan.summary).summary(&past, &leaving).instrument(span).await,
            false => None,
        };
        let summary = summary.or_else(|| past.summary.map(|earlier| excerpt(&earlier, plan.summary)));
        let room = plan.past.saturating_sub(summary.as_deref().map_or(0, tokens));
        let ledger = fit.turn.with_state(|state| lines::within(state.history(), &dropped, room));
        let Plan { cut, kept, pointers, bare, .. } = plan;
        events.push(Compacted { messages, cut, kept, pointers, summary, ledger, bare, gauge }.event()?);
        fit.turn.append_all(events)
    }

    /// If the media are over `media_limit`, a message counts for the greater of its shares of that and of `limit`. A plan
    /// that fits then fits both.
    fn situation(
        &self,
        state: &SessionState,
        view: &View,
        limit: u64,
        media_limit: Option<u64>,
        overflowed: bool,
    ) -> Situation {
        let weight = |message: &Message| {
            let size = Size::of_message(message);
            let share = media_limit.map_or(0, |most| size.media_bytes.saturating_mul(limit).div_ceil(most.max(1)));
            size.tokens.max(share)
        };
        let history = state.history();
        let compacted = view.compacted();
        let recall = &*self.options.recall_tool;
        let mut pin = None;
        let items = compacted.places(history.len()).map(|place| {
            let role = match history[place].body() {
                MessageBody::User(_) => Role::User,
                MessageBody::Assistant(_) => Role::Reply,
                MessageBody::Tool(_) => Role::Result,
            };
            if role != Role::Result {
                let mut results = history[place + 1..].iter().take(history[place].parts().calls().count());
                pin = results.any(stand_in::is_pinned).then_some(place);
            }
            let tokens = weight(&view.shown(history, place, recall));
            let least = View::pointer(&history[place], place, recall).map_or(tokens, |it| weight(&it));
            Item { place, role, tokens: tokens.max(least), least, pin }
        });
        let Compacted { cut, pointers, .. } = *compacted;
        Situation {
            items: items.collect(),
            turns: turns_after(state, cut),
            lines: line_sizes(state, limit / 5),
            summarises: self.options.strategy == Strategy::Summary,
            cut,
            pointers,
            limit,
            overflowed,
        }
    }
}

#[async_trait]
impl Memory for Compactor {
    async fn fit(&self, mut fit: Fit<'_>, request: &mut ModelRequest) -> Result<PromptSize> {
        let limits = self.options.limits(fit.model, &request.settings, || {
            fit.turn.with_state(|state| self.views.of(state).longest_input(state))
        });
        let mut offer = request.clone();
        let has_loaded_a_skill = self.shorten(fit, &limits).await?;
        if has_loaded_a_skill && self.withhold(fit, &mut offer, &limits)? {
            // The request is smaller already, even if no message can go.
            fit.overflowed = false;
        }
        let mut measured = self.fill(fit, &offer, &limits, request);
        let trigger = if self.options.strategy == Strategy::Summary { limits.prompt / 5 * 4 } else { limits.prompt };
        if fit.overflowed || measured.tokens() > trigger || measured.has_too_much_media(&limits) {
            Box::pin(self.compact(fit, &offer, &limits, &measured)).await?;
            measured = self.fill(fit, &offer, &limits, request);
            if measured.tokens() > limits.prompt {
                return Err(overflow(measured.tokens(), &limits));
            }
        }
        // A provider bills no prompt that its window cannot hold.
        let window = limits.profile.context_window.map_or(u64::MAX, u64::from);
        Ok(PromptSize::new(measured.tokens(), (measured.fixed.most + measured.messages.size.most).min(window)))
    }

    /// A quarter of the prompt is left for the system prompt, the tools and the work.
    fn admit(&self, message: &Parts, model: &dyn Model, settings: &ModelSettings) -> Result<()> {
        let Size { tokens: size, media_bytes, .. } = Size::of_parts(message);
        let limits = self.options.limits(model, settings, || size);
        // The rest is for what stands in for the messages that make way.
        let media_limit = limits.profile.media.max_bytes / 16 * 15;
        if media_bytes > media_limit {
            let message = format!(
                "the message's images and files have {media_bytes} bytes and the model's limit is {media_limit}; send \
                 fewer or smaller ones"
            );
            return Err(Error::new("input.too_large", message));
        }
        let limit = limits.prompt / 4 * 3;
        if size <= limit {
            return Ok(());
        }
        let message = format!(
            "the message has about {size} tokens and the limit is {limit}; shorten it, or use a model with a larger \
             context window and set `memory.budget_tokens` to match"
        );
        Err(Error::new("input.too_large", message))
    }

    fn summary_model(&self) -> Option<&Arc<dyn Model>> {
        self.model.as_ref()
    }
}

impl fmt::Debug for Compactor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Compactor").field("options", &self.options).finish_non_exhaustive()
    }
}

fn is_large(message: &Message, limits: &Limits) -> bool {
    // Part of a skill's instructions is of little use, so they are cut only if the request cannot hold them.
    stand_in::result_of(message).is_some_and(|result| *result.tool != *Skill::LOAD_TOOL)
        && Size::of_message(message).tokens > limits.result
        && !stand_in::is_pinned(message)
        // A preview keeps the media, so only text counts.
        && tokens(&message.parts().text()) > limits.result
}

fn previews<'a>(history: &'a [Message], plan: &'a Plan) -> impl Iterator<Item = Shortened> + 'a {
    let (places, size) = &plan.previews;
    let preview = move |place: usize| stand_in::preview(&history[place], size.saturating_sub(FRAME), false);
    places.iter().map(move |&place| Shortened::new(place, preview(place)))
}

/// See [`Situation::lines`].
fn line_sizes(state: &SessionState, limit: u64) -> Vec<(usize, u64)> {
    let mut old_turns = turns_after(state, 0);
    old_turns.pop();
    let mut sizes = Vec::new();
    let mut total = 0;
    for turn in &old_turns {
        if total > limit {
            break;
        }
        let tokens = Line::of(state.history(), turn).tokens();
        total += tokens;
        sizes.push((turn.end, tokens));
    }
    sizes
}

/// The places of each turn that has a message at or after `cut`, oldest first.
fn turns_after(state: &SessionState, cut: usize) -> Vec<Range<usize>> {
    let last = state.last_turn().map_or(0, |turn| turn.number.0);
    let starts = (1..=last).rev().filter_map(|number| state.turn(TurnNumber(number))).map(|turn| turn.first_message);
    let turns = starts.scan(state.history().len(), |end, start| Some(start..std::mem::replace(end, start)));
    let mut turns: Vec<_> = turns.take_while(|turn| turn.end > cut).filter(|turn| !turn.is_empty()).collect();
    turns.reverse();
    turns
}

fn too_much_media(bytes: u64, limits: &Limits) -> Error {
    ModelErrorKind::ContextOverflow.error(format!(
        "the request's images and files have {bytes} bytes and the model's limit is {}, and those of the current \
         turn cannot be left out; send fewer or smaller ones",
        limits.profile.media.max_bytes
    ))
}

fn overflow(size: u64, limits: &Limits) -> Error {
    ModelErrorKind::ContextOverflow.error(format!(
        "the system prompt, the tools and the current request alone have about {size} tokens and the limit is {}; \
         shorten them, or use a model with a larger context window and set `memory.budget_tokens` to match",
        limits.prompt
    ))
}
