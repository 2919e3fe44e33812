pub use crate::support::{Running, command, start, start_with_input};
use crate::support::{Weir, wait_until};

/// A broker whose topic `t` holds these messages and has no channel.
pub fn broker_with(bodies: &[impl AsRef<[u8]>]) -> Weir {
    let weir = Weir::start();
    weir.connect().send_mpub("t", bodies).ok();
    weir
}

pub fn numbers(count: usize) -> Vec<String> {
    (0..count).map(|n| format!("{n:05}")).collect()
}

/// How many of a channel's messages are not finished; `None` until it has had any.
pub fn unfinished(weir: &Weir, topic: &str, channel: &str) -> Option<u64> {
    weir.channel_stats(topic, channel)["message_count"].as_u64().filter(|&count| count > 0)?;
    weir.owed(topic, channel)
}

#[track_caller]
pub fn wait_drained(weir: &Weir, topic: &str, channel: &str) {
    wait_until("all is finished", || unfinished(weir, topic, channel) == Some(0));
}

/// Takes all that is waiting in a topic with no channel.
pub fn take_all(weir: &Weir, topic: &str) -> Vec<String> {
    weir.must(&format!("/topic/create?topic={topic}"));
    let count = weir.topic_stats(topic)["depth"].as_u64().unwrap();
    weir.subscribe(topic, "check", 2500).consume(count as usize)
}

pub fn topics(weir: &Weir) -> Vec<String> {
    let stats = weir.get("/stats?format=json").json();
    let topics = stats["topics"].as_array().into_iter().flatten();
    topics.map(|topic| topic["topic_name"].as_str().unwrap().into()).collect()
}
