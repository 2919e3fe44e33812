//! Publishes and settlements on their way to the engine: all those of one read, or of one
//! transaction. They take one turn, and so are kept whole or not at all.

use std::collections::BTreeSet;
use std::ops::Range;

use bytes::Bytes;
use foldhash::HashMap;
use weirmq_engine::{
    Engine, Index, Message, MessageId, Now, Route, Runs, Settlement, Terms, TopicId,
};

/// A publish that is to be confirmed: its channel and its number there.
pub(crate) type Ticket = (u16, u64);

/// Messages that go the same way, in order.
struct Group {
    route: Route,
    terms: Terms,
    runs: Runs,
    /// One for each message, if a queue may refuse them.
    tickets: Vec<Option<Ticket>>,
}

pub(crate) struct Settled {
    pub consumer: u64,
    pub ids: Range<MessageId>,
    pub how: Settlement,
}

#[derive(Default)]
pub(crate) struct Batch {
    groups: Vec<Group>,
    /// The last group that has anything for each queue.
    latest: HashMap<TopicId, usize>,
    /// About how many bytes it holds.
    size: u64,
    /// Direct replies, each with its token.
    pub replies: Vec<(String, Bytes)>,
    /// The numbers to be confirmed on each channel.
    pub tickets: Vec<(u16, Range<u64>)>,
    pub settled: Vec<Settled>,
}

impl Batch {
    pub fn is_empty(&self) -> bool {
        self.size == 0 && self.tickets.is_empty() && self.settled.is_empty()
    }

    pub fn size(&self) -> u64 {
        self.size
    }

    pub fn needs_room(&self) -> bool {
        !self.groups.is_empty()
    }

    #[inline]
    pub fn add_ticket(&mut self, (channel, number): Ticket) {
        match self.tickets.last_mut() {
            Some((same, numbers)) if *same == channel => numbers.end = number + 1,
            _ => self.tickets.push((channel, number..number + 1)),
        }
    }

    /// `expected` is about how many bytes may follow.
    #[inline]
    pub fn add(
        &mut self,
        route: Route,
        terms: Terms,
        message: Message<'_>,
        ticket: Option<Ticket>,
        expected: usize,
    ) {
        const GROUP_OVERHEAD: u64 = 256;
        self.size += (8 + message.attributes.len() + message.body.len()) as u64;
        let fits = |&at: &usize| {
            self.groups[at].route.queues == route.queues && self.groups[at].terms == terms
        };
        // Joining an earlier group must not take a message ahead of another on any queue.
        let earlier = || {
            let at = *self.latest.get(route.queues.first()?)?;
            route
                .queues
                .iter()
                .all(|queue| self.latest.get(queue) == Some(&at))
                .then_some(at)
                .filter(fits)
        };
        let at = self
            .groups
            .len()
            .checked_sub(1)
            .filter(fits)
            .or_else(earlier)
            .unwrap_or(self.groups.len());
        if at == self.groups.len() {
            self.size += GROUP_OVERHEAD;
            self.latest.extend(route.queues.iter().map(|&queue| (queue, at)));
            self.groups.push(Group { route, terms, runs: Runs::default(), tickets: Vec::new() });
        }
        let expected = if self.groups.len() == 1 { expected } else { 0 };
        let group = &mut self.groups[at];
        group.runs.push_message(message, expected);
        if group.route.may_refuse {
            group.tickets.push(ticket);
        }
    }

    pub fn add_reply(&mut self, token: String, message: Bytes) {
        self.size += message.len() as u64;
        self.replies.push((token, message));
    }

    #[inline]
    pub fn add_settled(&mut self, consumer: u64, ids: Range<MessageId>, how: Settlement) {
        match self.settled.last_mut() {
            Some(last) if (last.consumer, last.ids.end, last.how) == (consumer, ids.start, how) => {
                last.ids.end = ids.end
            }
            _ => self.settled.push(Settled { consumer, ids, how }),
        }
    }

    /// Whether no queue would refuse any of it.
    pub fn fits(&self, engine: &Engine) -> bool {
        let mut totals = HashMap::<TopicId, (u64, u64)>::default();
        for Group { route, runs, .. } in self.groups.iter().filter(|group| group.route.may_refuse) {
            for &queue in &*route.queues {
                let (count, bytes) = totals.entry(queue).or_default();
                (*count, *bytes) = (*count + runs.count(), *bytes + runs.body_bytes());
            }
        }
        totals
            .into_iter()
            .all(|(queue, (count, bytes))| engine.check_caps(queue, count, bytes).is_ok())
    }

    /// Hands the publishes over. Returns when they may be confirmed, and which were refused.
    pub fn enqueue(&mut self, engine: &mut Engine, now: Now) -> (Index, BTreeSet<Ticket>) {
        let (mut index, mut refused) = (Index::default(), BTreeSet::new());
        for Group { route, terms, mut runs, tickets } in self.groups.drain(..) {
            let refuse = |places: Range<u64>| {
                refused.extend(places.filter_map(|at| *tickets.get(at as usize)?))
            };
            index = index.max(engine.enqueue(&route, &mut runs, terms, refuse, now));
        }
        self.latest.clear();
        self.size = 0;
        (index, refused)
    }
}
