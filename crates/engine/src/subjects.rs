//! Subjects: live messages, which are never stored. A subscription names tokens joined by `.`,
//! where `*` is any one token and a final `>` is one or more. Each subscriber gets a copy, but
//! those that share a group take turns.
//!
//! They need no journal, so they have a lock of their own and not the engine's.

use std::collections::VecDeque;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use bytes::Bytes;
use foldhash::HashMap;
use parking_lot::Mutex;

/// What keeping a message costs besides its bytes.
const OVERHEAD: usize = 48;

#[derive(Clone, Default)]
pub struct Subjects(Arc<Mutex<Node>>);

#[derive(Default)]
struct Node {
    children: HashMap<Box<str>, Node>,
    /// By name. Each member of the one with no name gets every message.
    groups: HashMap<Box<str>, VecDeque<Arc<Mutex<Mailbox>>>>,
}

struct Mailbox {
    messages: VecDeque<Bytes>,
    size: usize,
    capacity: usize,
    /// Since the subscriber last asked.
    dropped: u64,
    waker: Option<Waker>,
}

/// Dropping it unsubscribes.
pub struct Subscriber {
    subjects: Subjects,
    pattern: Box<str>,
    group: Box<str>,
    mailbox: Arc<Mutex<Mailbox>>,
}

/// What became of some messages, over all subscribers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Fanout {
    pub delivered: u64,
    pub bytes: u64,
    pub dropped: u64,
}

/// What a subject has carried since the process started, as its front end has counted.
#[derive(Clone, Debug, serde::Serialize)]
pub struct SubjectStats {
    pub kind: &'static str,
    pub name: String,
    pub subscribers: u64,
    /// In Unix milliseconds.
    pub last_active_at: Option<u64>,
    pub message_count: u64,
    pub message_bytes: u64,
    pub delivered_count: u64,
    pub dropped_count: u64,
}

impl Mailbox {
    fn has_room(&self) -> bool {
        self.size < self.capacity
    }

    fn offer(&mut self, message: &Bytes, fanout: &mut Fanout) {
        if !self.has_room() {
            self.dropped += 1;
            fanout.dropped += 1;
            return;
        }
        self.size += message.len() + OVERHEAD;
        self.messages.push_back(message.clone());
        fanout.delivered += 1;
        fanout.bytes += message.len() as u64;
        self.waker.take().into_iter().for_each(Waker::wake);
    }
}

impl Node {
    fn visit(&mut self, subject: Option<&str>, deliver: &mut impl FnMut(&mut Self)) {
        let Some(subject) = subject else { return deliver(self) };
        let (token, rest) = first_token(subject);
        for (pattern, rest) in [(token, rest), ("*", rest), (">", None)] {
            self.children.get_mut(pattern).into_iter().for_each(|child| child.visit(rest, deliver));
        }
    }

    /// `prefix` is the tokens that lead here, each with its dot.
    fn count(&self, prefix: &str, counts: &mut Vec<(String, u64)>) {
        for (token, child) in &self.children {
            let subscribers: usize = child.groups.values().map(VecDeque::len).sum();
            counts.extend(
                (subscribers > 0).then(|| (format!("{prefix}{token}"), subscribers as u64)),
            );
            child.count(&format!("{prefix}{token}."), counts);
        }
    }

    fn remove(&mut self, pattern: Option<&str>, subscriber: &Subscriber) {
        if let Some((token, rest)) = pattern.map(first_token) {
            let Some(child) = self.children.get_mut(token) else { return };
            child.remove(rest, subscriber);
            if child.children.is_empty() && child.groups.is_empty() {
                self.children.remove(token);
            }
        } else if let Some(members) = self.groups.get_mut(&subscriber.group) {
            members.retain(|member| !Arc::ptr_eq(member, &subscriber.mailbox));
            if members.is_empty() {
                self.groups.remove(&subscriber.group);
            }
        }
    }
}

fn first_token(name: &str) -> (&str, Option<&str>) {
    name.split_once('.').map_or((name, None), |(token, rest)| (token, Some(rest)))
}

impl Subjects {
    /// A subscriber that has `capacity` bytes waiting misses what comes next. Matching recurses
    /// over a pattern's tokens, so the caller must bound its length.
    pub fn subscribe(&self, pattern: &str, group: &str, capacity: usize) -> Subscriber {
        let mailbox =
            Mailbox { messages: VecDeque::new(), size: 0, capacity, dropped: 0, waker: None };
        let (mailbox, root) = (Arc::new(Mutex::new(mailbox)), &mut *self.0.lock());
        let node = pattern
            .split('.')
            .fold(root, |node, token| node.children.entry(token.into()).or_default());
        node.groups.entry(group.into()).or_default().push_back(mailbox.clone());
        Subscriber { subjects: self.clone(), pattern: pattern.into(), group: group.into(), mailbox }
    }

    /// How many there are of each pattern, in no order.
    pub fn subscribers(&self) -> Vec<(String, u64)> {
        let mut counts = Vec::new();
        self.0.lock().count("", &mut counts);
        counts
    }

    /// `subject` must have no wildcard.
    pub fn publish(&self, subject: &str, messages: &[Bytes]) -> Fanout {
        let mut fanout = Fanout::default();
        self.0.lock().visit(Some(subject), &mut |node| {
            for (group, members) in &mut node.groups {
                if group.is_empty() {
                    for mut mailbox in members.iter().map(|member| member.lock()) {
                        messages.iter().for_each(|message| mailbox.offer(message, &mut fanout));
                    }
                    continue;
                }
                for message in messages {
                    let turn =
                        members.iter().position(|member| member.lock().has_room()).unwrap_or(0);
                    members[turn].lock().offer(message, &mut fanout);
                    members.rotate_left(turn + 1);
                }
            }
        });
        fanout
    }
}

impl Subscriber {
    /// Hands `take` the waiting messages until it has had `budget` bytes. Then gives the number
    /// that have been dropped since the last time.
    pub fn poll_take(
        &self,
        cx: &mut Context<'_>,
        budget: usize,
        mut take: impl FnMut(Bytes),
    ) -> Poll<u64> {
        let mailbox = &mut *self.mailbox.lock();
        if mailbox.messages.is_empty() {
            mailbox.messages.shrink_to(1024);
            mailbox.waker = Some(cx.waker().clone());
            return Poll::Pending;
        }
        let enough = mailbox.size.saturating_sub(budget);
        while mailbox.size > enough
            && let Some(message) = mailbox.messages.pop_front()
        {
            mailbox.size -= message.len() + OVERHEAD;
            take(message);
        }
        Poll::Ready(std::mem::take(&mut mailbox.dropped))
    }
}

impl Drop for Subscriber {
    fn drop(&mut self) {
        self.subjects.0.lock().remove(Some(&self.pattern), self);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn take(subscriber: &Subscriber) -> (usize, u64) {
        let (mut count, mut cx) = (0, Context::from_waker(Waker::noop()));
        match subscriber.poll_take(&mut cx, usize::MAX, |_| count += 1) {
            Poll::Ready(dropped) => (count, dropped),
            Poll::Pending => (0, 0),
        }
    }

    #[test]
    fn wildcards_match_whole_tokens() {
        for (pattern, matching, other) in [
            ("a.b", "a.b", "a.b.c"),
            ("a.*", "a.b", "a"),
            ("*.b", "a.b", "a.a.b"),
            ("a.>", "a.b.c", "a"),
            ("a*", "a*", "ab"),
            ("a.*.>", "a.b.c", "a.b"),
        ] {
            let subjects = Subjects::default();
            let subscriber = subjects.subscribe(pattern, "", 1000);
            assert_eq!(subjects.publish(other, &[Bytes::new()]).delivered, 0, "{pattern}");
            assert_eq!(subjects.publish(matching, &[Bytes::new()]).delivered, 1, "{pattern}");
            drop(subscriber);
            assert!(subjects.0.lock().children.is_empty());
        }
    }

    #[test]
    fn a_full_subscriber_misses_messages_but_its_group_does_not() {
        let subjects = Subjects::default();
        let [alone, slow, quick] = [("", 1), ("g", 1), ("g", 1000)]
            .map(|(group, capacity)| subjects.subscribe("a", group, capacity));
        let fanout = subjects.publish("a", &vec![Bytes::from("x"); 5]);
        assert_eq!(fanout, Fanout { delivered: 6, bytes: 6, dropped: 4 });
        assert_eq!([take(&alone), take(&slow), take(&quick)], [(1, 4), (1, 0), (4, 0)]);
    }
}
