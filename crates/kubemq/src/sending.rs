//! Messages on their way in, from one request or from all that have arrived on a stream. Whatever
//! is to be stored takes one turn at the engine, so it is kept whole or not at all.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use futures_util::future::OptionFuture;
use tonic::Status;
use weirmq_access::Right;
use weirmq_engine::{Declined, Engine, Index, Label, Message, Now, Refusal, Rules, Runs, Signal};
use weirmq_wire::attributes;
use weirmq_wire::kubemq::{EventReceive, QueueMessage, SENDER_TAG};

use crate::error::{Error, Result};
use crate::grpc::{Replier, Requests, put_frame};
use crate::names::{Pattern, check_client};
use crate::routes::Routes;
use crate::view::View;
use crate::{events, store};

/// A message in any of the three patterns that can be routed to one another.
#[derive(Clone)]
pub(crate) struct Parcel {
    pub id: String,
    pub client_id: String,
    pub metadata: String,
    pub body: Bytes,
    pub tags: BTreeMap<String, String>,
}

/// It applies to queues only.
#[derive(Clone, Default, PartialEq, Eq)]
pub(crate) struct Policy {
    pub delay: Duration,
    pub rules: Rules,
}

/// Messages in a row for one destination.
struct Group {
    pattern: Pattern,
    name: String,
    policy: Policy,
    runs: Runs,
    /// Which of the messages that were added these are, for a queue.
    tickets: Vec<Ticket>,
    /// Framed events and their lengths. A slow subscriber keeps this whole buffer alive, so it holds
    /// nothing else.
    live: (BytesMut, Vec<usize>),
}

pub(crate) struct Sending<'a> {
    node: &'a View,
    groups: Vec<Group>,
    /// About how many bytes are coming, and how many have.
    expected: usize,
    size: usize,
    last_ticket: Ticket,
    scratch: BytesMut,
}

/// A message's number among those that were added to one [`Sending`].
pub(crate) type Ticket = u32;

/// What is to be confirmed once `index` is committed.
pub(crate) struct Sent {
    pub index: Index,
    pub at: Now,
    /// The messages that a full queue did not take.
    refused: BTreeMap<Ticket, Declined>,
}

impl Sent {
    /// When a message was sent, or why it was not.
    pub fn outcome(sent: &Result<Self>, ticket: Ticket) -> Result<Now> {
        let sent = sent.as_ref().map_err(Error::clone)?;
        sent.refused.get(&ticket).map_or(Ok(sent.at), |why| Err(why.clone().into()))
    }
}

impl<'a> Sending<'a> {
    /// A stream's messages are gathered up to about this size.
    const ENOUGH: usize = 512 << 10;
    /// Routing can multiply a request. This bounds the outcome, unless one message may be larger.
    const MOST: u64 = 256 << 20;
    /// How far back a group with the same destination is looked for.
    const LOOK_BACK: usize = 16;

    pub fn new(node: &'a View, expected: usize) -> Self {
        Self {
            node,
            groups: Vec::new(),
            expected,
            size: 0,
            last_ticket: 0,
            scratch: BytesMut::new(),
        }
    }

    /// Takes a message for all its destinations, or for none.
    pub fn add(
        &mut self,
        own: Pattern,
        channel: &str,
        parcel: Parcel,
        policy: &Result<Policy>,
    ) -> Result<Ticket> {
        self.last_ticket += 1;
        check_client(&parcel.client_id)?;
        let routed = Routes::may_apply(channel)
            .then(|| self.node.routes.expand(own, channel))
            .transpose()?;
        if routed.is_none() {
            own.check(channel)?;
        }
        if parcel.body.is_empty() && parcel.metadata.is_empty() && parcel.tags.is_empty() {
            return Err(Error::EmptyMessage);
        }
        let policy = policy.as_ref().map_err(Error::clone)?;
        self.node.introduce(&parcel.client_id);
        policy.rules.dead_letter.iter().try_for_each(|name| self.node.need(Right::Write, name))?;
        let Some(routed) = routed else {
            self.node.need(Right::Write, channel)?;
            self.put(own, channel, parcel, policy);
            return Ok(self.last_ticket);
        };
        routed.iter().try_for_each(|(_, name)| self.node.need(Right::Write, name))?;
        let most = Self::MOST.max(2 * self.node.options.kubemq_max_message_size.as_u64());
        if self.size + routed.len() * parcel.size() > most as usize {
            return Err(Error::TooManyCopies(most >> 20));
        }
        routed
            .into_iter()
            .for_each(|(pattern, name)| self.put(pattern, name, parcel.clone(), policy));
        Ok(self.last_ticket)
    }

    fn put(&mut self, pattern: Pattern, name: &str, parcel: Parcel, policy: &Policy) {
        let no_policy = Policy::default();
        let policy = if pattern == Pattern::Queues { policy } else { &no_policy };
        let mut recent = self.groups.iter().enumerate().rev().take(Self::LOOK_BACK);
        // A wildcard sees several channels, so live events keep their order across names.
        let last = recent.find(|(_, group)| {
            group.pattern == pattern && (group.name == name || pattern == Pattern::Events)
        });
        let at = last
            .filter(|(_, group)| group.name == name && group.policy == *policy)
            .map(|(at, _)| at)
            .unwrap_or_else(|| self.groups.len());
        if at == self.groups.len() {
            let (name, policy) = (name.into(), policy.clone());
            self.groups.push(Group {
                pattern,
                name,
                policy,
                runs: Runs::default(),
                tickets: Vec::new(),
                live: Default::default(),
            });
        }
        // With many destinations, no group should take room for everything.
        let expected =
            if self.groups.len() == 1 { self.expected.saturating_sub(self.size) } else { 0 };
        self.size += parcel.size();

        let (group, scratch) = (&mut self.groups[at], &mut self.scratch);
        let Parcel { id, client_id, metadata, body, mut tags } = parcel;
        if pattern == Pattern::Queues {
            let rest =
                QueueMessage { message_id: id, client_id, metadata, tags, ..Default::default() };
            attributes::put_queue(scratch, &rest);
            group.tickets.push(self.last_ticket);
        } else {
            tags.insert(SENDER_TAG.into(), client_id);
            let rest = EventReceive { event_id: id, metadata, tags, ..Default::default() };
            if pattern == Pattern::Events {
                let event = EventReceive { channel: name.into(), body, ..rest };
                let (framed, lengths) = &mut group.live;
                let start = framed.len();
                put_frame(framed, &event);
                return lengths.push(framed.len() - start);
            }
            attributes::put_event(scratch, &rest);
        }
        group.runs.push_message(Message { attributes: scratch, body: &body }, expected);
        scratch.clear();
    }

    /// Waits only while the disk is behind. If it fails, nothing has been sent.
    pub async fn submit(mut self) -> Result<Sent> {
        let node = self.node;
        let sent = match self.groups.iter().any(|group| group.pattern != Pattern::Events) {
            true => {
                node.broker.until(|engine, signal, now| self.store(engine, signal, now)).await?
            }
            false => {
                Sent { index: Index::default(), at: node.broker.now(), refused: BTreeMap::new() }
            }
        };
        self.broadcast(sent.at);
        Ok(sent)
    }

    /// Appends what is to be stored. After `None`, nothing has been, and `signal` will be raised.
    pub fn store(
        &mut self,
        engine: &mut Engine,
        signal: &Signal,
        now: Now,
    ) -> Option<Result<Sent>> {
        if let Err(low) = Refusal::unless_busy(engine.check_room(self.size as u64, signal))? {
            return Some(Err(low.into()));
        }
        let stored = |group: &&mut Group| group.pattern != Pattern::Events;
        let topic = |group: &mut Group| match group.pattern {
            Pattern::Queues => Some(self.node.queue(&group.name, engine, signal, now)?.0),
            _ => Some(store::stream(self.node, &group.name, engine, now)),
        };
        // Every new topic is asked for before any is waited for.
        let topics: Vec<_> = self.groups.iter_mut().filter(stored).map(topic).collect();
        let topics: Vec<_> = topics.into_iter().collect::<Option<_>>()?;
        let (mut index, mut refused) = (Index::default(), BTreeMap::new());
        for (group, topic) in self.groups.iter_mut().filter(stored).zip(topics) {
            let Policy { delay, rules } = std::mem::take(&mut group.policy);
            let label = Label::new(rules, delay, now);
            let Err(full) = engine.check_caps(topic, group.runs.count(), group.runs.body_bytes())
            else {
                index = index.max(engine.append(topic, &mut group.runs, delay, label, now));
                continue;
            };
            let (taken, taken_at) =
                engine.append_fitting(topic, &mut group.runs, delay, &label, now);
            index = index.max(taken_at);
            refused.extend(group.tickets.iter().skip(taken as usize).map(|&t| (t, full.clone())));
        }
        Some(Ok(Sent { index, at: now, refused }))
    }

    /// Hands live events to their subscribers.
    pub fn broadcast(self, now: Now) {
        for group in self.groups.into_iter().filter(|group| group.pattern == Pattern::Events) {
            let (mut framed, lengths) = (group.live.0.freeze(), group.live.1);
            let live: Vec<_> = lengths.into_iter().map(|len| framed.split_to(len)).collect();
            events::broadcast(self.node, Pattern::Events, &group.name, &live, now);
        }
    }

    /// [`Self::submit`], and then the wait for the sync.
    pub async fn confirm(self) -> Result<Sent> {
        let broker = &self.node.broker;
        let sent = self.submit().await?;
        broker.wait_for(sent.index).await;
        Ok(sent)
    }
}

impl Parcel {
    /// About as many bytes as it is stored in.
    fn size(&self) -> usize {
        let tags: usize = self.tags.iter().map(|(key, value)| key.len() + value.len() + 6).sum();
        48 + self.id.len() + self.client_id.len() + self.metadata.len() + self.body.len() + tags
    }
}

/// Serves a stream of things to send. It goes on reading while earlier ones are being synced, and
/// replies in order. `add` takes a request in, and `reply` answers what it returned.
pub(crate) async fn pipeline<T, A>(
    node: &View,
    mut requests: Requests<T>,
    replier: Replier,
    add: impl Fn(&mut Sending<'_>, T) -> A,
    reply: impl Fn(A, &Result<Sent>, &mut BytesMut),
) -> Result<(), Status> {
    const MOST_UNANSWERED: usize = 64;
    const MOST_GATHERED: usize = 4096;
    let mut unanswered = VecDeque::<(Index, Bytes)>::new();
    let (mut end, mut expected) = (None, 0);
    // It is kept across rounds, so that the engine is asked once for each index.
    let mut synced = None;
    loop {
        if synced.is_none() {
            synced = unanswered.front().map(|&(index, _)| Box::pin(node.broker.wait_for(index)));
        }
        tokio::select! {
            biased;
            Some(()) = OptionFuture::from(synced.as_mut()) => {
                synced = None;
                OptionFuture::from(unanswered.pop_front().map(|(_, replies)| replier.send(replies))).await;
            }
            next = requests.next(), if end.is_none() && unanswered.len() < MOST_UNANSWERED => {
                let Ok(Some(first)) = next else {
                    end = Some(next.map(drop));
                    continue;
                };
                let mut sending = Sending::new(node, expected);
                let mut added = vec![add(&mut sending, first)];
                // While stored messages are refused each goes alone, so that live events are not.
                let has_room = node.broker.with(|engine, _| {
                    !engine.is_draining() && engine.check_disk(2 * Sending::ENOUGH as u64).is_ok()
                });
                while has_room
                    && sending.size < Sending::ENOUGH
                    && added.len() < MOST_GATHERED
                    && let Some(request) = requests.next_if_ready()
                {
                    added.push(add(&mut sending, request));
                }
                expected = sending.size;
                let (sent, mut replies) = (sending.submit().await, BytesMut::new());
                added.into_iter().for_each(|added| reply(added, &sent, &mut replies));
                if !replies.is_empty() {
                    unanswered.push_back((sent.map(|sent| sent.index).unwrap_or_default(), replies.freeze()));
                }
                // Subscribers and the journal get their turn, however much more has arrived.
                tokio::task::yield_now().await;
            }
            else => return end.unwrap_or(Ok(())),
        }
    }
}
