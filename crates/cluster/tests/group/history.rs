//! What clients were told, checked as it happens and at the end.

use std::collections::{BTreeMap, BTreeSet};

#[derive(Default)]
pub struct History {
    /// Counts every request and reply, so that any two can be ordered.
    moment: u64,
    /// Messages are numbered from 0, and each is sent once.
    sent: u64,
    pub confirmed: BTreeSet<u64>,
    delivered: BTreeSet<u64>,
    /// When each acknowledgement was answered.
    acknowledged: BTreeMap<u64, u64>,
    /// The stream, as far as anybody has read it.
    pub stream: Vec<u64>,
}

impl History {
    pub fn now(&mut self) -> u64 {
        self.moment += 1;
        self.moment
    }

    pub fn next_message(&mut self) -> u64 {
        self.sent += 1;
        self.sent - 1
    }

    /// The reply to a `take` that was sent at `asked`.
    pub fn delivered(&mut self, asked: u64, numbers: &[u64]) {
        for number in numbers {
            assert!(*number < self.sent, "message {number} was invented");
            let is_undone = self.acknowledged.get(number).is_some_and(|&answered| answered < asked);
            assert!(
                !is_undone,
                "message {number} came back after its acknowledgement was answered"
            );
            self.delivered.insert(*number);
        }
    }

    pub fn acknowledged(&mut self, numbers: &[u64]) {
        let now = self.now();
        numbers.iter().for_each(|&number| _ = self.acknowledged.entry(number).or_insert(now));
    }

    pub fn read(&mut self, offset: usize, numbers: &[u64]) {
        for (at, number) in (offset..).zip(numbers) {
            assert!(*number < self.sent, "message {number} was invented");
            match self.stream.get(at) {
                Some(seen) => assert_eq!(seen, number, "two readers differ at offset {at}"),
                None => self.stream.push(*number),
            }
        }
    }

    /// Call it once the queue is empty and the stream has been read to its end.
    pub fn check_nothing_is_lost(&self) {
        let streamed: BTreeSet<_> = self.stream.iter().copied().collect();
        assert_eq!(streamed.len(), self.stream.len(), "the stream has a message twice");
        let lost: Vec<_> = self.confirmed.difference(&self.delivered).collect();
        assert!(lost.is_empty(), "confirmed and never delivered: {lost:?}");
        assert_eq!(streamed, self.delivered, "a publish reached only one of its topics");
    }
}
