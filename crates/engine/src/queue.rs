//! A channel's line: the messages that wait to be delivered, and the consumers that wait for them.
//! None of it is stored; a restart rebuilds it from the channel's progress.
//!
//! Invariant: each unfinished message below `admitted` is in one place: here, in a lease, or on
//! its way elsewhere.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, BinaryHeap, VecDeque};
use std::ops::Range;

use weirmq_wire::amqp::Reason;

use crate::engine::Dated;
use crate::ids::{ConsumerId, Offset};
use crate::offsets::Offsets;
use crate::record::Mark;
use crate::state::Messages;
use crate::time::Deadline;

/// Consecutive messages that have had the same number of deliveries.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Span {
    pub start: Offset,
    pub end: Offset,
    pub attempts: u32,
    pub priority: u8,
}

impl Span {
    pub fn new(offsets: Range<Offset>, attempts: u32) -> Self {
        Self { start: offsets.start, end: offsets.end, attempts, priority: 0 }
    }

    pub fn mark(self) -> Mark {
        Mark { attempts: self.attempts, priority: self.priority, ..Mark::FRESH }
    }

    /// Takes `next` in, if it follows and is alike.
    fn absorb(&mut self, next: Self) -> bool {
        let follows = self.end == next.start && self.mark() == next.mark();
        self.end = if follows { next.end } else { self.end };
        follows
    }

    fn cut_to(self, offsets: Range<Offset>) -> Self {
        Self { start: offsets.start, end: offsets.end, ..self }
    }

    pub fn count(self) -> u64 {
        self.end - self.start
    }

    pub fn offsets(self) -> Range<Offset> {
        self.start..self.end
    }
}

/// Moves the messages that are `wanted` from these places in `line` to `taken`.
fn remove_from(
    line: &mut VecDeque<Span>,
    places: Range<usize>,
    wanted: &Offsets,
    taken: &mut Vec<Span>,
) {
    let (before, mut left) = (taken.len(), Vec::new());
    for span in line.range(places.clone()) {
        taken.extend(wanted.within(span.offsets()).map(|part| span.cut_to(part)));
        left.extend(wanted.gaps(span.offsets()).map(|rest| span.cut_to(rest)));
    }
    if taken.len() == before {
        return;
    }
    // In place as far as they go, since each insertion moves the rest of the line.
    let mut at = places.start;
    for span in left {
        if at < places.end {
            line[at] = span
        } else {
            line.insert(at, span)
        }
        at += 1;
    }
    line.drain(at.min(places.end)..places.end);
}

/// A span, packed: there can be millions.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Delay {
    until: Deadline,
    start: Offset,
    count: u16,
    priority: u8,
    attempts: u32,
}

impl Delay {
    fn span(&self) -> Span {
        let Self { start, count, priority, attempts, .. } = *self;
        Span { start, end: start + u64::from(count), attempts, priority }
    }
}

/// What a poll waits for: this many messages, or fewer that make this many bytes.
#[derive(Clone, Copy, Debug)]
pub struct Want {
    pub count: u64,
    pub bytes: u64,
}

/// The bytes of the ready messages' bodies, kept up so that a limit on them costs the same however
/// many pieces the line is in.
struct Scale {
    bytes: u64,
    /// Ready, and not yet in `bytes`.
    added: Vec<Range<Offset>>,
}

impl Scale {
    fn catch_up(&mut self, messages: &Messages) {
        self.bytes += self.added.drain(..).map(|part| messages.body_bytes(part)).sum::<u64>();
    }
}

#[derive(Default)]
pub(crate) struct Queue {
    /// Messages below this have been let in.
    pub admitted: Offset,
    /// Messages below this were there when the process started, and may have been delivered.
    pub recovered: Offset,
    /// By priority, each in the order published. They go before all others, and none is empty.
    urgent: BTreeMap<u8, VecDeque<Span>>,
    /// In the order published.
    fresh: VecDeque<Span>,
    /// Requeued, timed out, released or come due, in that order of events.
    returned: VecDeque<Span>,
    /// Fresh messages delivered, less returned ones, while both kinds have been waiting.
    fresh_lead: i64,
    ready: u64,
    /// Only where there is a limit of bytes.
    scale: Option<Scale>,
    delays: BinaryHeap<Reverse<Delay>>,
    /// Come due, and waiting to be moved to the tail.
    pub due: VecDeque<Span>,
    /// Counts those too, until they have been.
    delayed: u64,
    pub timer: Option<Deadline>,
    /// Waiting to be taken to where dead letters go.
    pub dead: VecDeque<(Span, Reason)>,
    /// The same, but they could not be read. They are tried again when `timer` fires.
    pub unread_dead: Vec<(Span, Reason)>,

    /// The first offset when its expiry was last looked at, and when that may be done again.
    pub head_seen: Option<Offset>,
    pub next_look: Deadline,
    pub head_timer: Option<Deadline>,
    /// The porter is to see whether the head has expired.
    pub wants_look: bool,
    /// `None` if a consumer has left since the timer last fired.
    pub used_until: Option<Deadline>,
    pub unused_timer: Option<Deadline>,

    /// How many of the consumers have asked to be sent messages, and how many have a rank.
    pub listening: u64,
    pub ranked: u64,
    pub consumers: BTreeSet<ConsumerId>,
    /// Consumers that had room and found nothing, longest waiting first.
    pub waiting: VecDeque<ConsumerId>,
    /// Consumers that have been signalled and have yet to come for their share.
    pub called: u64,
    /// Consumers that wait for a whole batch, oldest first.
    pub polls: BTreeMap<ConsumerId, Want>,

    /// How often it has been emptied, by which the porter knows that its load is void.
    pub emptied: u64,
    pub dated: Dated,

    pub message_count: u64,
    pub delivered_count: u64,
    /// By consumers that have left.
    pub finished_count: u64,
    pub dead_count: u64,
    pub dropped_count: u64,
    pub requeue_count: u64,
    pub timeout_count: u64,
    pub expired_count: u64,
}

fn push(line: &mut VecDeque<Span>, span: Span) {
    if !line.back_mut().is_some_and(|last| last.absorb(span)) {
        line.push_back(span);
    }
}

impl Queue {
    /// The most that one kind of message gets in a row while the other waits.
    const TURN: u64 = 64;

    pub fn ready(&self) -> u64 {
        self.ready
    }

    pub fn delayed(&self) -> u64 {
        self.delayed
    }

    pub fn ready_spans(&self) -> impl Iterator<Item = Span> {
        self.urgent.values().rev().flatten().chain(&self.fresh).chain(&self.returned).copied()
    }

    /// How many ready messages lie below `offset`.
    pub fn ready_below(&self, offset: Offset) -> u64 {
        self.ready_spans().map(|span| span.end.min(offset).saturating_sub(span.start)).sum()
    }

    /// The bytes of the ready messages' bodies. Call [`Self::weigh`] to make it quick.
    pub fn weight(&self, messages: &Messages) -> u64 {
        let bytes = |part| messages.body_bytes(part);
        match &self.scale {
            Some(scale) => scale.bytes + scale.added.iter().cloned().map(bytes).sum::<u64>(),
            None => self.ready_spans().map(Span::offsets).map(bytes).sum(),
        }
    }

    pub fn weigh(&mut self, messages: &Messages) {
        match &mut self.scale {
            Some(scale) => scale.catch_up(messages),
            None => self.scale = Some(Scale { bytes: self.weight(messages), added: Vec::new() }),
        }
    }

    pub fn forget_weight(&mut self) {
        self.scale = None;
    }

    fn count_ready(&mut self, span: Span) {
        self.ready += span.count();
        if let Some(scale) = &mut self.scale {
            scale.added.push(span.offsets());
        }
    }

    fn line(&mut self, priority: u8) -> &mut VecDeque<Span> {
        if priority == 0 { &mut self.fresh } else { self.urgent.entry(priority).or_default() }
    }

    pub fn push_fresh(&mut self, span: Span) {
        self.count_ready(span);
        push(self.line(span.priority), span);
    }

    pub fn push_dead(&mut self, span: Span, reason: Reason) {
        if !self.dead.back_mut().is_some_and(|(last, same)| *same == reason && last.absorb(span)) {
            self.dead.push_back((span, reason));
        }
    }

    pub fn push_returned(&mut self, span: Span) {
        if span.priority > 0 {
            return self.restore(span);
        }
        self.count_ready(span);
        push(&mut self.returned, span);
    }

    /// Puts messages back where they were in the order published.
    pub fn restore(&mut self, span: Span) {
        self.count_ready(span);
        let line = self.line(span.priority);
        line.insert(line.partition_point(|earlier| earlier.start < span.start), span);
    }

    pub fn delay(&mut self, Span { mut start, end, attempts, priority }: Span, until: Deadline) {
        self.delayed += end - start;
        while start < end {
            let count = (end - start).try_into().unwrap_or(u16::MAX);
            self.delays.push(Reverse(Delay { until, start, count, priority, attempts }));
            start += u64::from(count);
        }
    }

    pub fn next_due(&self) -> Option<Deadline> {
        self.delays.peek().map(|Reverse(delay)| delay.until)
    }

    /// Ends some of the delays that are due. With `to_tail`, messages that were published with theirs wait in `due`.
    pub fn release_due(&mut self, now: Deadline, to_tail: bool) {
        const MOST: usize = 64;
        let enough = self.delays.len().saturating_sub(MOST);
        while self.delays.len() > enough
            && self.next_due().is_some_and(|due| due <= now)
            && let Some(Reverse(delay)) = self.delays.pop()
        {
            let span = delay.span();
            if to_tail && span.attempts == 0 && span.priority == 0 {
                push(&mut self.due, span);
            } else {
                self.end_delay(span);
                self.push_returned(span);
            }
        }
        if self.delays.capacity() > 4 * self.delays.len().max(64) {
            self.delays.shrink_to(2 * self.delays.len());
        }
    }

    pub fn end_delay(&mut self, span: Span) {
        self.delayed -= span.count();
    }

    /// Offers `deliver` the next messages, at most `limit`, and removes those up to the offset
    /// that it returns.
    ///
    /// Fresh and returned messages take turns, so a message that always fails cannot starve the
    /// rest, and a timer that fires is not stuck behind a backlog.
    pub fn pop(
        &mut self,
        messages: &Messages,
        limit: u64,
        deliver: impl FnOnce(Span) -> Offset,
    ) -> Option<Span> {
        if !self.urgent.is_empty() || self.fresh.is_empty() || self.returned.is_empty() {
            self.fresh_lead = 0;
            return self.pop_from(messages, false, limit, deliver);
        }
        let from_returned = self.fresh_lead > 0;
        let span = self.pop_from(messages, from_returned, limit.min(Self::TURN), deliver)?;
        self.fresh_lead += if from_returned { -(span.count() as i64) } else { span.count() as i64 };
        Some(span)
    }

    /// Removes up to `limit` messages of the first of [`Self::ready_spans`].
    pub fn pop_first(&mut self, messages: &Messages, limit: u64) -> Option<Span> {
        self.pop_from(messages, false, limit, |span| span.end)
    }

    fn pop_from(
        &mut self,
        messages: &Messages,
        returned: bool,
        limit: u64,
        deliver: impl FnOnce(Span) -> Offset,
    ) -> Option<Span> {
        let line = match self.urgent.values_mut().next_back() {
            Some(urgent) => urgent,
            None if returned || self.fresh.is_empty() => &mut self.returned,
            None => &mut self.fresh,
        };
        let next = line.front_mut()?;
        let mut span = Span { end: next.start + next.count().min(limit), ..*next };
        span.end = deliver(span);
        next.start = span.end;
        line.pop_front_if(|next| next.count() == 0);
        if line.is_empty() {
            self.urgent.remove(&span.priority);
        }
        self.ready -= span.count();
        // Bodies on disk may go by averages, so an empty line starts afresh.
        self.scale.take_if(|_| self.ready == 0);
        if let Some(scale) = &mut self.scale {
            scale.catch_up(messages);
            scale.bytes = scale.bytes.saturating_sub(messages.body_bytes(span.offsets()));
        }
        (span.count() > 0).then_some(span)
    }

    /// Removes the ready messages.
    pub fn take_ready(&mut self) -> impl Iterator<Item = Span> + use<> {
        let spans: Vec<_> = self.ready_spans().collect();
        (self.urgent, self.fresh, self.returned, self.ready, self.scale) = Default::default();
        spans.into_iter()
    }

    /// Removes those of the ready messages that are wanted.
    pub fn remove_ready(&mut self, wanted: &Offsets) -> Vec<Span> {
        let mut taken = Vec::new();
        // A redrive comes here for each dead letter, so lines that are in order are bisected.
        let Range { start, end } = wanted.bounds();
        for line in self.urgent.values_mut().chain([&mut self.fresh]) {
            let first = line.partition_point(|span| span.end <= start);
            let places = first..line.partition_point(|span| span.start < end).max(first);
            remove_from(line, places, wanted, &mut taken);
        }
        let all = 0..self.returned.len();
        remove_from(&mut self.returned, all, wanted, &mut taken);
        self.urgent.retain(|_, line| !line.is_empty());
        self.ready -= taken.iter().map(|span| span.count()).sum::<u64>();
        self.scale = None;
        taken
    }

    /// The same for delayed ones.
    pub fn remove_delayed(&mut self, wanted: &Offsets) -> Vec<Span> {
        let (mut taken, mut touched) = (Vec::new(), Vec::new());
        let all = 0..self.due.len();
        remove_from(&mut self.due, all, wanted, &mut taken);
        self.delayed -= taken.iter().map(|span| span.count()).sum::<u64>();
        self.delays.retain(|Reverse(delay)| {
            let is_touched = wanted.within(delay.span().offsets()).next().is_some();
            touched.extend(is_touched.then(|| (delay.span(), delay.until)));
            !is_touched
        });
        for (span, until) in touched {
            self.end_delay(span);
            taken.extend(wanted.within(span.offsets()).map(|part| span.cut_to(part)));
            wanted.gaps(span.offsets()).for_each(|rest| self.delay(span.cut_to(rest), until));
        }
        taken
    }

    /// Forgets every message.
    pub fn clear(&mut self) {
        self.emptied += 1;
        (self.urgent, self.fresh, self.returned, self.delays, self.due, self.dead) =
            Default::default();
        (self.ready, self.delayed, self.unread_dead, self.scale) = Default::default();
    }
}
