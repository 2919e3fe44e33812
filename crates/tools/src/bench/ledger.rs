//! The account of a run: what was sent, and what arrived on each channel. It knows no protocol.

use std::collections::VecDeque;

use hdrhistogram::Histogram;

use super::body::Label;

pub struct Ledger {
    topics: Vec<Topic>,
    pub tally: Tally,
    /// Nanoseconds from sending to the broker's confirmation, for each message.
    pub to_confirm: Histogram<u64>,
    /// Nanoseconds from sending to first delivery, for each message on each channel.
    pub to_delivery: Histogram<u64>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tally {
    pub sent: u64,
    pub confirmed: u64,
    /// First deliveries, summed over channels.
    pub delivered: u64,
    pub duplicate: u64,
    pub corrupt: u64,
}

struct Topic {
    sent: u64,
    /// How many messages its slowest channel has had.
    passed: u64,
    channels: Vec<Seen>,
}

/// A set of sequence numbers, whose size follows the gaps in it and not its length.
#[derive(Clone, Default)]
struct Seen {
    count: u64,
    /// This many whole words come before `words`.
    full_words: u64,
    words: VecDeque<u64>,
}

impl Seen {
    /// Says whether the number is new.
    #[inline]
    fn insert(&mut self, sequence: u64) -> bool {
        let Some(index) = (sequence / 64).checked_sub(self.full_words) else { return false };
        let (index, bit) = (index as usize, 1 << (sequence % 64));
        if index >= self.words.len() {
            self.words.resize(index + 1, 0);
        }
        let new = self.words[index] & bit == 0;
        self.words[index] |= bit;
        self.count += u64::from(new);
        new
    }

    fn trim(&mut self) {
        while self.words.pop_front_if(|word| *word == u64::MAX).is_some() {
            self.full_words += 1;
        }
    }
}

impl Ledger {
    pub fn new(topics: usize, channels: usize) -> Self {
        const DAY: u64 = 86_400_000_000_000;
        let histogram = || Histogram::new_with_max(DAY, 3).expect("the bounds are valid");
        let topic = |_| Topic { sent: 0, passed: 0, channels: vec![Seen::default(); channels] };
        Self {
            topics: (0..topics).map(topic).collect(),
            tally: Tally::default(),
            to_confirm: histogram(),
            to_delivery: histogram(),
        }
    }

    /// Numbers `count` messages, and returns the first number.
    pub fn send(&mut self, topic: usize, count: u64) -> u64 {
        self.tally.sent += count;
        self.topics[topic].sent += count;
        self.topics[topic].sent - count
    }

    pub fn confirm(&mut self, count: u64, nanos: u64) {
        self.tally.confirmed += count;
        self.to_confirm.saturating_record_n(nanos, count);
    }

    /// Opens the account of what one read brought from a channel.
    pub fn arrivals(&mut self, topic: usize, channel: usize, now: u64) -> Arrivals<'_> {
        Arrivals { ledger: self, topic, channel, now, sent: 0, same: 0 }
    }

    /// Deliveries still owed.
    pub fn missing(&self) -> u64 {
        self.tally.sent * self.topics[0].channels.len() as u64 - self.tally.delivered
    }
}

pub struct Arrivals<'a> {
    ledger: &'a mut Ledger,
    topic: usize,
    channel: usize,
    now: u64,
    /// Messages of one publish arrive together, so their latency is recorded once for all.
    sent: u64,
    same: u64,
}

impl Arrivals<'_> {
    /// Takes `None` for a body that failed its check.
    #[inline]
    pub fn add(&mut self, label: Option<Label>) {
        let topic = &mut self.ledger.topics[self.topic];
        match label.filter(|label| label.sequence < topic.sent) {
            None => self.ledger.tally.corrupt += 1,
            Some(label) if topic.channels[self.channel].insert(label.sequence) => {
                if label.sent != self.sent {
                    self.record();
                    self.sent = label.sent;
                }
                self.same += 1;
            }
            Some(_) => self.ledger.tally.duplicate += 1,
        }
    }

    fn record(&mut self) {
        if self.same > 0 {
            let nanos = self.now.saturating_sub(self.sent);
            self.ledger.to_delivery.saturating_record_n(nanos, self.same);
            self.ledger.tally.delivered += std::mem::take(&mut self.same);
        }
    }

    /// Returns how far the topic's slowest channel has advanced.
    pub fn close(mut self) -> u64 {
        self.record();
        let topic = &mut self.ledger.topics[self.topic];
        topic.channels[self.channel].trim();
        let passed = topic.channels.iter().map(|seen| seen.count).min().unwrap_or(0);
        passed - std::mem::replace(&mut topic.passed, passed)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn deliver(ledger: &mut Ledger, channel: usize, sequences: impl Iterator<Item = u64>) -> u64 {
        let mut arrivals = ledger.arrivals(0, channel, 1500);
        sequences.for_each(|sequence| arrivals.add(Some(Label { topic: 0, sequence, sent: 500 })));
        arrivals.close()
    }

    #[test]
    fn a_duplicate_does_not_hide_a_loss() {
        let mut ledger = Ledger::new(1, 1);
        ledger.send(0, 200);
        deliver(&mut ledger, 0, (0..199).rev());
        deliver(&mut ledger, 0, [3, 198, 200].into_iter());
        let tally = Tally { sent: 200, confirmed: 0, delivered: 199, duplicate: 2, corrupt: 1 };
        assert_eq!((ledger.tally, ledger.missing()), (tally, 1));
        assert_eq!((ledger.to_delivery.len(), ledger.to_delivery.max()), (199, 1000));
    }

    #[test]
    fn a_topic_advances_with_its_slowest_channel() {
        let mut ledger = Ledger::new(1, 2);
        ledger.send(0, 640);
        assert_eq!(deliver(&mut ledger, 0, 0..640), 0);
        assert_eq!(deliver(&mut ledger, 1, 0..100), 100);
        assert_eq!(ledger.missing(), 540);
        assert_eq!(deliver(&mut ledger, 1, 100..640), 540);
        assert!(ledger.topics[0].channels.iter().all(|seen| seen.words.is_empty()));
    }
}
