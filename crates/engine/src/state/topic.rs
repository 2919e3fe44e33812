//! A topic and its channels.
//!
//! Invariant: once nothing needs a message, nothing ever will, so its body can go.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use super::history::History;
use super::messages::Messages;
use super::progress::Progress;
use crate::ids::{MessageId, Offset, TopicId};
use crate::offsets::Offsets;
use crate::policy::{DeadLetter, Limits};
use crate::record::{Lifetime, Mark, Record};
use crate::rules::{Caps, ChannelRules, Label, Retention};
use crate::time::Due;

#[derive(Clone)]
pub(crate) struct Topic {
    pub namespace: Arc<str>,
    pub name: Arc<str>,
    pub lifetime: Lifetime,
    pub first_id: MessageId,
    pub paused: bool,
    pub messages: Messages,
    /// The topic's own backlog starts here: what it holds while paused or without channels,
    /// or keeps as a stream.
    pub held_from: Offset,
    /// The delayed messages of that backlog, in order.
    pub held_delays: Vec<(Range<Offset>, Due)>,
    /// Messages that it would keep, and that a repair could not save. No channel has them.
    pub lost: Offsets,
    /// Only a stream has one.
    pub retention: Option<Retention>,
    /// What its policies come to.
    pub limits: Option<Arc<Limits>>,
    /// Only where a policy asks for retention of a topic that is not a stream.
    pub history: Option<History>,
    /// It or one of its channels has a cap at which publishes are refused.
    pub may_refuse: bool,
    /// Where each named reader of the stream is to resume.
    pub positions: BTreeMap<Arc<str>, Offset>,
    /// How many messages were put off to get their sequence number when they are due.
    pub unnumbered: u64,
    /// Some message has come with rules of its own.
    pub has_rules: bool,
    /// How a client declared it as a queue. Empty if none has.
    pub declaration: Arc<[u8]>,
    /// By number.
    pub channels: BTreeMap<u64, Channel>,
    pub channel_names: BTreeMap<Arc<str>, u64>,
    /// A run in memory, by its first offset, that no channel numbered below this one needs.
    /// It saves asking every channel at every acknowledgement.
    asked: (Offset, u64),
}

#[derive(Clone)]
pub(crate) struct Channel {
    pub name: Arc<str>,
    pub lifetime: Lifetime,
    pub paused: bool,
    /// What is in force: its own rules, under its policies' limits.
    pub rules: Arc<ChannelRules>,
    pub own_rules: Arc<ChannelRules>,
    pub limits: Option<Arc<Limits>>,
    /// The topics that its dead letters have gone to. Some may have been deleted.
    pub dead_in: Arc<[TopicId]>,
    pub progress: Progress,
}

impl Channel {
    pub fn new(name: Arc<str>, lifetime: Lifetime, progress: Progress) -> Self {
        let (rules, dead_in) = (Arc::<ChannelRules>::default(), Arc::default());
        Self {
            name,
            lifetime,
            paused: false,
            own_rules: rules.clone(),
            rules,
            limits: None,
            dead_in,
            progress,
        }
    }

    pub(super) fn derive_rules(&mut self) {
        let own = &self.own_rules;
        self.rules =
            self.limits.as_ref().map_or_else(|| own.clone(), |limits| limits.over(own).into());
    }

    /// The topic that a policy sends its dead letters to, unless it has an exchange of its own.
    pub fn dead_letter_topic(&self) -> Option<&Arc<str>> {
        match &self.limits.as_ref()?.dead_letter {
            Some(DeadLetter::Topic(name)) if self.rules.dead_letter.is_none() => Some(name),
            _ => None,
        }
    }

    /// The tightest, whatever happens at them.
    pub fn caps(&self) -> Caps {
        self.limits.iter().fold(self.rules.caps(), |caps, limits| caps.least(limits.caps()))
    }

    /// Those at which publishes are refused. A policy's may stand beside a queue's own that drops.
    pub fn refusing_caps(&self) -> Option<Caps> {
        let caps = match self.rules.refuses() {
            true => self.rules.caps(),
            false => self.limits.as_ref()?.caps().below(self.rules.caps()),
        };
        (caps != Caps::default()).then_some(caps)
    }

    pub fn keeps_dead_letters(&self) -> bool {
        self.rules.dead_letter.is_some() || self.dead_letter_topic().is_some()
    }
}

impl Topic {
    pub fn new(
        namespace: Arc<str>,
        name: Arc<str>,
        lifetime: Lifetime,
        first_id: MessageId,
    ) -> Self {
        Self {
            namespace,
            name,
            lifetime,
            first_id,
            paused: false,
            messages: Messages::default(),
            held_from: 0,
            held_delays: Vec::new(),
            lost: Offsets::default(),
            retention: None,
            limits: None,
            history: None,
            may_refuse: false,
            positions: BTreeMap::new(),
            unnumbered: 0,
            has_rules: false,
            declaration: Arc::default(),
            channels: BTreeMap::new(),
            channel_names: BTreeMap::new(),
            asked: (0, 0),
        }
    }

    pub fn held(&self) -> Range<Offset> {
        self.held_from..self.messages.end()
    }

    /// How many messages of its own backlog come before `end`.
    pub fn held_below(&self, end: Offset) -> u64 {
        let held = self.held_from..end.max(self.held_from);
        held.end - held.start - self.lost.count(held)
    }

    /// The first of these offsets that follow each other with none lost, or else an empty range
    /// after them all.
    pub fn first_stretch(&self, offsets: Range<Offset>) -> Range<Offset> {
        let end = offsets.end.max(offsets.start);
        self.lost.gaps(offsets.start..end).next().unwrap_or(end..end)
    }

    /// Carries on as if messages had been published up to `end`.
    pub fn skip_to(&mut self, end: Offset) {
        self.messages.skip_to(end);
        self.pass_on();
    }

    /// Stops waiting for messages that are nowhere, and names the channels that were.
    pub fn give_up(&mut self, gone: &Offsets) -> Vec<Arc<str>> {
        let mut waiting = Vec::new();
        for Channel { name, progress, .. } in self.channels.values_mut() {
            let mut had = false;
            for offsets in gone.within(0..progress.end()) {
                had |= progress.needs(&offsets);
                progress.finish(offsets);
            }
            waiting.extend(had.then(|| name.clone()));
        }
        let kept = self.kept_from()..self.messages.end();
        self.lost = self.lost.within(kept.clone()).chain(gone.within(kept)).collect();
        waiting
    }

    /// Every message from here on is kept, whatever its channels have done with it.
    pub fn kept_from(&self) -> Offset {
        self.history.as_ref().map_or(self.held_from, |history| history.from.min(self.held_from))
    }

    /// The limits on a stream, on a history, or on the backlog of a topic that has no channel.
    pub fn shelf_life(&self) -> Option<Retention> {
        let asked = self.limits.as_ref().and_then(|limits| limits.retention);
        asked
            .or(self.retention)
            .or_else(|| self.limits.as_ref().filter(|_| self.has_no_taker())?.of_backlog())
    }

    fn has_no_taker(&self) -> bool {
        self.channels.values().all(|channel| channel.lifetime == Lifetime::Watcher)
    }

    /// Whether a new message would join the topic's own backlog.
    pub fn is_holding(&self) -> bool {
        self.paused || self.retention.is_some() || self.has_no_taker()
    }

    pub fn durable_memory(&self) -> u64 {
        if self.lifetime.is_ephemeral() { 0 } else { self.messages.memory() }
    }

    pub fn add_channel(&mut self, number: u64, channel: Channel) -> Option<()> {
        if self.channels.contains_key(&number) || self.channel_names.contains_key(&channel.name) {
            return None;
        }
        self.channel_names.insert(channel.name.clone(), number);
        self.channels.insert(number, channel);
        Some(())
    }

    pub(super) fn apply(&mut self, record: &Record) -> Option<()> {
        match record {
            Record::CreateTopic { .. }
            | Record::DeleteTopic { .. }
            | Record::Exchange { .. }
            | Record::Binding { .. }
            | Record::Policy { .. }
            | Record::Namespace { .. }
            | Record::Drain { .. }
            | Record::Bookmark { .. } => {
                return None;
            }
            Record::Publish { first, due, run, .. } => {
                let first = Some(*first).filter(|&first| first == self.messages.end())?;
                if *due != Due::AT_ONCE {
                    self.held_delays.push((first..first + run.count(), *due));
                    if self.channels.values().any(|channel| channel.rules.due_to_tail) {
                        self.unnumbered += run.count();
                    }
                }
                self.has_rules = self.has_rules || Label::of(run).has_rules();
                self.messages.push(run.clone());
                self.pass_on();
                let (kept_from, channels) = (self.kept_from(), &self.channels);
                self.messages.sweep(|offsets| {
                    offsets.end > kept_from || channels.values().any(|c| c.progress.needs(offsets))
                });
            }
            Record::Mark { channel, offsets, mark } => {
                self.channels.get_mut(&channel.number)?.progress.mark(offsets.clone(), *mark)?;
            }
            Record::Finish { channel, offsets } => {
                self.channels.get_mut(&channel.number)?.progress.finish(offsets.clone())?;
                self.trim();
            }
            Record::PauseTopic { paused, .. } => {
                self.paused = *paused;
                self.pass_on();
            }
            Record::Declare { declaration, .. } => self.declaration = declaration.clone(),
            Record::Retain { retention, .. } => {
                self.retention = Some(*retention);
                self.note_history();
            }
            Record::LimitTopic { limits, .. } => {
                self.limits = limits.clone();
                self.note_caps();
                self.note_history();
            }
            Record::LimitChannel { channel, limits } => {
                self.change_rules(channel.number, |channel| channel.limits = limits.clone())?;
            }
            Record::Forget { below, .. } => {
                self.history.as_mut().filter(|_| *below <= self.messages.end())?.forget(*below);
                self.trim();
            }
            Record::Private { channel, offsets, are_copies } => {
                let owner = Some(channel.number).filter(|_| !are_copies);
                self.history.as_mut()?.make_private(offsets.clone(), owner);
            }
            Record::DeadIn { channel, topics } => {
                self.channels.get_mut(&channel.number)?.dead_in = topics.clone();
            }
            Record::Position { reader, offset, .. } => match self.positions.get_mut(reader) {
                Some(position) => *position = *offset,
                None => _ = self.positions.insert(reader.clone(), *offset),
            },
            Record::RuleChannel { channel, rules } => {
                self.change_rules(channel.number, |channel| channel.own_rules = rules.clone())?;
            }
            Record::Trim { below, .. } => {
                self.held_from =
                    Some(*below).filter(|&below| below <= self.messages.end())?.max(self.held_from);
                self.held_delays.retain_mut(|(offsets, _)| {
                    offsets.start = offsets.start.max(*below);
                    !offsets.is_empty()
                });
                for Channel { progress, .. } in self.channels.values_mut() {
                    let skipped = progress.end()..self.held_from;
                    progress.extend_to(skipped.end);
                    progress.finish(skipped);
                }
                self.trim();
            }
            Record::CreateChannel { channel, name, lifetime } => {
                let new =
                    Channel::new(name.clone(), *lifetime, Progress::starting_at(self.held_from));
                self.add_channel(channel.number, new)?;
                self.pass_on();
            }
            Record::DeleteChannel { channel } => {
                self.channel_names.remove(&self.channels.remove(&channel.number)?.name);
                if self.may_refuse {
                    self.note_caps();
                }
                self.trim();
            }
            Record::PauseChannel { channel, paused } => {
                self.channels.get_mut(&channel.number)?.paused = *paused;
            }
        }
        Some(())
    }

    fn change_rules(&mut self, number: u64, change: impl FnOnce(&mut Channel)) -> Option<()> {
        let channel = self.channels.get_mut(&number)?;
        change(channel);
        channel.derive_rules();
        self.note_caps();
        Some(())
    }

    pub(super) fn note_caps(&mut self) {
        self.may_refuse = self.limits.as_ref().is_some_and(|limits| limits.refuses())
            || self.channels.values().any(|channel| channel.refusing_caps().is_some());
    }

    /// Starts or ends its history. One starts with the messages that no channel has touched, so they
    /// are all still here, and were for every channel.
    fn note_history(&mut self) {
        let asked = self.limits.as_ref().is_some_and(|limits| limits.retention.is_some());
        if !asked || self.retention.is_some() {
            self.history = None;
        } else if self.history.is_none() {
            let untouched = self.channels.values().map(|channel| channel.progress.untouched_from());
            self.history = Some(History::starting_at(untouched.max().unwrap_or(self.held_from)));
        }
        // A channel that is rewound needs again what it did not.
        self.asked = (0, 0);
        self.trim();
    }

    /// Gives the topic's own backlog to its channels, unless it is paused.
    fn pass_on(&mut self) {
        if self.paused || self.held().is_empty() {
            return;
        }
        for Channel { progress, .. } in self.channels.values_mut() {
            let seen = self.held_delays.partition_point(|(range, _)| range.start < progress.end());
            let new = progress.end()..self.messages.end();
            progress.extend_to(new.end);
            for (offsets, due) in &self.held_delays[seen..] {
                progress.mark(offsets.clone(), Mark { due: *due, ..Mark::FRESH });
            }
            self.lost.within(new).for_each(|lost| _ = progress.finish(lost));
        }
        if !self.is_holding() {
            self.held_from = self.messages.end();
            self.held_delays = Vec::new();
        }
    }

    fn trim(&mut self) {
        let kept_from = self.kept_from();
        self.messages.trim(|offsets| {
            if offsets.end > kept_from {
                return true;
            }
            let from = if self.asked.0 == offsets.start { self.asked.1 } else { 0 };
            let needing = self.channels.range(from..).find(|(_, c)| c.progress.needs(offsets));
            needing.inspect(|&(&number, _)| self.asked = (offsets.start, number)).is_some()
        });
    }

    /// The offsets that the topic or any channel still needs, in no order and with overlaps.
    pub fn needed(&self) -> Vec<Range<Offset>> {
        let kept = self.kept_from()..self.messages.end();
        let mut needed = vec![kept];
        for channel in self.channels.values() {
            for (offsets, _) in channel.progress.unfinished(0..Offset::MAX) {
                match needed.last_mut() {
                    Some(last) if last.end == offsets.start => last.end = offsets.end,
                    _ => needed.push(offsets),
                }
            }
        }
        needed
    }
}
