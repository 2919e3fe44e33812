//! A topic and its channels.
//!
//! Invariant: once nothing needs a message, nothing ever will, so its body can go.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use super::messages::Messages;
use super::progress::Progress;
use crate::ids::{MessageId, Offset};
use crate::record::{Lifetime, Mark, Record};
use crate::rules::{ChannelRules, Label, Retention};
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
    /// Only a stream has one.
    pub retention: Option<Retention>,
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
    pub rules: Arc<ChannelRules>,
    pub progress: Progress,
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
            retention: None,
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

    /// Whether a new message would join the topic's own backlog.
    pub fn is_holding(&self) -> bool {
        self.paused
            || self.retention.is_some()
            || self.channels.values().all(|channel| channel.lifetime == Lifetime::Watcher)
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
            | Record::Bookmark { .. } => {
                return None;
            }
            Record::Publish { due, run, .. } => {
                let first = self.messages.end();
                if *due != Due::AT_ONCE {
                    self.held_delays.push((first..first + run.count(), *due));
                    if self.channels.values().any(|channel| channel.rules.due_to_tail) {
                        self.unnumbered += run.count();
                    }
                }
                self.has_rules = self.has_rules || Label::of(run).has_rules();
                self.messages.push(run.clone());
                self.pass_on();
                let (held_from, channels) = (self.held_from, &self.channels);
                self.messages.sweep(|offsets| {
                    offsets.end > held_from || channels.values().any(|c| c.progress.needs(offsets))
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
            Record::Retain { retention, .. } => self.retention = Some(*retention),
            Record::Position { reader, offset, .. } => match self.positions.get_mut(reader) {
                Some(position) => *position = *offset,
                None => _ = self.positions.insert(reader.clone(), *offset),
            },
            Record::RuleChannel { channel, rules } => {
                self.channels.get_mut(&channel.number)?.rules = rules.clone();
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
                let (name, progress) = (name.clone(), Progress::starting_at(self.held_from));
                let (lifetime, rules) = (*lifetime, Arc::default());
                let new = Channel { name, lifetime, paused: false, rules, progress };
                self.add_channel(channel.number, new)?;
                self.pass_on();
            }
            Record::DeleteChannel { channel } => {
                self.channel_names.remove(&self.channels.remove(&channel.number)?.name);
                self.trim();
            }
            Record::PauseChannel { channel, paused } => {
                self.channels.get_mut(&channel.number)?.paused = *paused;
            }
        }
        Some(())
    }

    /// Gives the topic's own backlog to its channels, unless it is paused.
    fn pass_on(&mut self) {
        if self.paused || self.held().is_empty() {
            return;
        }
        for Channel { progress, .. } in self.channels.values_mut() {
            let seen = self.held_delays.partition_point(|(range, _)| range.start < progress.end());
            progress.extend_to(self.messages.end());
            for (offsets, due) in &self.held_delays[seen..] {
                progress.mark(offsets.clone(), Mark { due: *due, ..Mark::FRESH });
            }
        }
        if !self.is_holding() {
            self.held_from = self.messages.end();
            self.held_delays = Vec::new();
        }
    }

    fn trim(&mut self) {
        self.messages.trim(|offsets| {
            if offsets.end > self.held_from {
                return true;
            }
            let from = if self.asked.0 == offsets.start { self.asked.1 } else { 0 };
            let needing = self.channels.range(from..).find(|(_, c)| c.progress.needs(offsets));
            needing.inspect(|&(&number, _)| self.asked = (offsets.start, number)).is_some()
        });
    }

    /// The offsets that the topic or any channel still needs, in no order and with overlaps.
    pub fn needed(&self) -> Vec<Range<Offset>> {
        let mut needed = vec![self.held()];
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
