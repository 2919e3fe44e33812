//! The series of topics and channels. Clients choose their names and their number, so only a
//! bounded choice of them gets labels. The totals cover all.

use std::hash::Hash;
use std::time::Duration;

use foldhash::HashMap;
use weirmq_engine::{ChannelId, ChannelStats, Lifetime, TopicId, TopicStats};

use super::{Kind, Page, labels};

/// What has had a message waiting this long is labelled ahead of the rest.
const STUCK: Duration = Duration::from_secs(60);

/// A name, what it tells, and where the figure is.
type Figure<T> = (&'static str, &'static str, fn(&T) -> u64);

const TOPIC_COUNTERS: [Figure<TopicStats>; 2] = [
    ("published_total", "Messages published.", |t| t.message_count),
    ("published_bytes_total", "Bytes of their bodies.", |t| t.message_bytes),
];
const TOPIC_GAUGES: [Figure<TopicStats>; 1] = [(
    "backlog_messages",
    "Messages that a topic holds while it is paused or has no channel.",
    |t| if t.is_stream { 0 } else { t.depth },
)];
const CHANNEL_COUNTERS: [Figure<ChannelStats>; 8] = [
    ("received_total", "Messages that entered a channel.", |c| c.message_count),
    ("delivered_total", "Deliveries, repeated ones included.", |c| c.delivered_count),
    ("finished_total", "Messages that consumers finished.", |c| c.finished_count),
    ("requeued_total", "Redeliveries because a consumer gave a message back.", |c| c.requeue_count),
    ("timed_out_total", "Redeliveries because a consumer took too long.", |c| c.timeout_count),
    ("expired_total", "Messages that outlived their TTL.", |c| c.expired_count),
    ("dead_lettered_total", "Messages that went on as dead letters.", |c| c.dead_count),
    ("dropped_total", "Messages that failed or overflowed with nowhere to go.", |c| {
        c.dropped_count
    }),
];
const CHANNEL_GAUGES: [Figure<ChannelStats>; 4] = [
    ("ready_messages", "Messages waiting for a consumer.", |c| c.depth),
    ("in_flight_messages", "Messages that consumers hold.", |c| c.in_flight),
    ("delayed_messages", "Messages that are not due yet.", |c| c.delayed),
    ("consumers", "Consumers of channels.", |c| c.consumers.len() as u64),
];

/// Sums that do not fall when a topic or channel is deleted, which would look like a restart.
#[derive(Default)]
pub(super) struct Totals {
    topics: Sums<TopicId, { TOPIC_COUNTERS.len() }>,
    channels: Sums<ChannelId, { CHANNEL_COUNTERS.len() }>,
}

struct Sums<Id, const N: usize> {
    /// As last seen, of those that have counted anything.
    last: HashMap<Id, [u64; N]>,
    sums: [u64; N],
}

impl<Id, const N: usize> Default for Sums<Id, N> {
    fn default() -> Self {
        Self { last: HashMap::default(), sums: [0; N] }
    }
}

impl<Id: Eq + Hash, const N: usize> Sums<Id, N> {
    fn write<'a, T: 'a>(
        &mut self,
        all: impl Iterator<Item = (Id, &'a T)>,
        figures: &[Figure<T>; N],
        page: &mut Page,
    ) {
        let before = std::mem::take(&mut self.last);
        for (id, one) in all {
            let counts = figures.each_ref().map(|figure| figure.2(one));
            if counts != [0; N] {
                let earlier = before.get(&id).unwrap_or(&[0; N]);
                (0..N).for_each(|at| self.sums[at] += counts[at].saturating_sub(earlier[at]));
                self.last.insert(id, counts);
            }
        }
        for ((name, help, _), sum) in figures.iter().zip(self.sums) {
            page.counter(name, help, sum);
        }
    }
}

fn age(oldest: Option<u64>, now: Duration) -> Duration {
    oldest.map_or(Duration::ZERO, |nanos| now.saturating_sub(Duration::from_nanos(nanos)))
}

/// What a stream keeps is not waiting for anybody.
fn topic_age(topic: &TopicStats, now: Duration) -> Duration {
    age(topic.oldest.filter(|_| !topic.is_stream), now)
}

impl Totals {
    pub fn write(&mut self, topics: &[TopicStats], now: Duration, page: &mut Page) {
        let channels = || topics.iter().flat_map(|topic| &topic.channels);
        page.gauge("topics", "Topics, queues and stores.", topics.len());
        page.gauge("channels", "Channels.", channels().count());
        self.topics.write(topics.iter().map(|t| (t.id, t)), &TOPIC_COUNTERS, page);
        self.channels.write(channels().map(|c| (c.id, c)), &CHANNEL_COUNTERS, page);
        for (name, help, figure) in TOPIC_GAUGES {
            page.gauge(name, help, topics.iter().map(figure).sum::<u64>());
        }
        for (name, help, figure) in CHANNEL_GAUGES {
            page.gauge(name, help, channels().map(figure).sum::<u64>());
        }
        let ages =
            topics.iter().map(|t| topic_age(t, now)).chain(channels().map(|c| age(c.oldest, now)));
        let oldest = ages.max().unwrap_or_default().as_secs_f64();
        page.gauge(
            "oldest_message_age_seconds",
            "The age of the oldest unfinished message.",
            oldest,
        );
    }
}

/// The stuck first, and otherwise the longest there, so that the choice seldom changes.
fn choose<T, Id: Ord>(mut all: Vec<T>, most: usize, rank: impl Fn(&T) -> (Duration, Id)) -> Vec<T> {
    if all.len() > most {
        all.select_nth_unstable_by_key(most, |one| {
            let (age, id) = rank(one);
            (age < STUCK, id)
        });
        all.truncate(most);
    }
    all
}

fn write_each<T>(kind: (&str, Kind), figures: &[Figure<T>], all: &[(String, &T)], page: &mut Page) {
    for (name, help, figure) in figures {
        let name = format!("{}_{name}", kind.0);
        page.family(&name, kind.1, help);
        all.iter().for_each(|(labels, one)| page.sample(&name, labels, figure(one)));
    }
}

/// Names that do not outlast their users come and go too fast to be labels.
pub(super) fn write_labelled(topics: &[TopicStats], most: usize, now: Duration, page: &mut Page) {
    let durable: Vec<_> = topics.iter().filter(|t| t.lifetime == Lifetime::Durable).collect();
    let channels = durable.iter().flat_map(|&t| t.channels.iter().map(move |c| (t, c)));
    let channels: Vec<_> = channels.filter(|(_, c)| c.lifetime == Lifetime::Durable).collect();
    let left_out = durable.len().saturating_sub(most) + channels.len().saturating_sub(most);
    page.gauge(
        "unlabelled_queues",
        "Durable topics and channels past --metrics-max-series.",
        left_out,
    );

    let named = |t: &TopicStats, channel: &str| {
        labels(&[("namespace", &t.namespace), ("topic", &t.name), ("channel", channel)])
    };
    let topics = choose(durable, most, |t| (topic_age(t, now), t.id));
    let topics: Vec<_> = topics.into_iter().map(|t| (named(t, ""), t)).collect();
    write_each(("topic", Kind::Counter), &TOPIC_COUNTERS, &topics, page);
    write_each(("topic", Kind::Gauge), &TOPIC_GAUGES, &topics, page);
    let paused: Figure<TopicStats> = ("paused", "1 while it is paused.", |t| t.paused.into());
    write_each(("topic", Kind::Gauge), &[paused], &topics, page);
    write_ages("topic", topics.iter().map(|(labels, t)| (labels, topic_age(t, now))), page);

    let channels = choose(channels, most, |(_, c)| (age(c.oldest, now), c.id));
    let channels: Vec<_> = channels.into_iter().map(|(t, c)| (named(t, &c.name), c)).collect();
    write_each(("channel", Kind::Counter), &CHANNEL_COUNTERS, &channels, page);
    write_each(("channel", Kind::Gauge), &CHANNEL_GAUGES, &channels, page);
    let own: [Figure<ChannelStats>; 2] = [
        ("paused", "1 while it is paused.", |c| c.paused.into()),
        ("dead_messages", "Messages in the queues that its dead letters went to.", |c| c.dead),
    ];
    write_each(("channel", Kind::Gauge), &own, &channels, page);
    write_ages("channel", channels.iter().map(|(labels, c)| (labels, age(c.oldest, now))), page);
}

fn write_ages<'a>(of: &str, ages: impl Iterator<Item = (&'a String, Duration)>, page: &mut Page) {
    let name = format!("{of}_oldest_message_age_seconds");
    page.family(&name, Kind::Gauge, "The age of its oldest unfinished message, or 0.");
    ages.for_each(|(labels, age)| page.sample(&name, labels, age.as_millis() as f64 / 1e3));
}
