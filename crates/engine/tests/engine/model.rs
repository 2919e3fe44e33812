//! What the engine should hold, written as plainly as possible: a copy of every message for every
//! channel.

use std::collections::BTreeMap;
use std::time::Duration;

#[derive(Clone, Default)]
pub struct Model(pub BTreeMap<&'static str, Topic>);

#[derive(Clone, Default)]
pub struct Topic {
    pub own: Queue,
    pub channels: BTreeMap<&'static str, Queue>,
}

#[derive(Clone, Default)]
pub struct Queue {
    pub paused: bool,
    /// By the number that each body starts with.
    pub messages: BTreeMap<u64, Unfinished>,
}

#[derive(Clone, Copy)]
pub struct Unfinished {
    pub attempts: u32,
    pub due: Duration,
}

/// Each topic (with `None`) and channel, whether it is paused, and how many messages it has.
pub type Summary = Vec<(String, Option<String>, bool, u64)>;

impl Topic {
    pub fn pass_on(&mut self) {
        if !self.own.paused && !self.channels.is_empty() {
            let backlog = std::mem::take(&mut self.own.messages);
            self.channels.values_mut().for_each(|channel| channel.messages.extend(backlog.clone()));
        }
    }
}

impl Model {
    pub fn topic(&mut self, name: &'static str) -> &mut Topic {
        self.0.entry(name).or_default()
    }

    pub fn channel(&mut self, topic: &'static str, name: &'static str) -> &mut Queue {
        let topic = self.topic(topic);
        topic.channels.entry(name).or_default();
        topic.pass_on();
        topic.channels.get_mut(name).unwrap()
    }

    pub fn summary(&self) -> Summary {
        let mut summary = Summary::new();
        for (name, topic) in &self.0 {
            let channels =
                topic.channels.iter().map(|(name, queue)| (Some(name.to_string()), queue));
            for (channel, queue) in [(None, &topic.own)].into_iter().chain(channels) {
                summary.push((
                    name.to_string(),
                    channel,
                    queue.paused,
                    queue.messages.len() as u64,
                ));
            }
        }
        summary
    }
}
