//! Pushing statistics to statsd.

use std::collections::HashMap;
use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::Duration;

use tokio::net::{UdpSocket, lookup_host};
use tokio::time::{Instant, MissedTickBehavior, interval_at, sleep_until};
use weirmq_wire::nsq::is_ephemeral;

use super::latency::Latency;
use weirmq_access::Pass;

use super::{Filter, Stats};
use crate::listen::host_port;
use crate::node::Node;

pub(crate) async fn run(node: &Node) {
    let options = &node.options;
    if options.statsd_address.is_empty() {
        return;
    }
    let host =
        host_port(&options.broadcast_address, options.broadcast_http_port).replace(['.', ':'], "_");
    let mut prefix = options.statsd_prefix.replace("%s", &host);
    if !prefix.is_empty() && !prefix.ends_with('.') {
        prefix.push('.');
    }

    let mut ticks = interval_at(Instant::now() + options.statsd_interval, options.statsd_interval);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let (mut counters, mut failing) = (HashMap::new(), false);
    loop {
        ticks.tick().await;
        let filter = Filter {
            pass: &Pass::anonymous(),
            topic: None,
            channel: None,
            clients: false,
            memory: options.statsd_mem_stats,
        };
        let mut push = Push {
            prefix: &prefix,
            packet_size: options.statsd_udp_packet_size.into(),
            packets: Vec::new(),
            previous: std::mem::take(&mut counters),
            counters: &mut counters,
        };
        push.stats(&Stats::gather(node, &filter), options.statsd_exclude_ephemeral);
        let spread = options.statsd_interval.saturating_sub(Duration::from_secs(1));
        let sent = send(&options.statsd_address, &push.packets, spread).await;
        if let (false, Err(error)) = (std::mem::replace(&mut failing, sent.is_err()), sent) {
            tracing::warn!("cannot send to statsd at {}: {error}", options.statsd_address);
        }
    }
}

/// Spreads the packets out, since a burst can overflow the receiver's buffer.
async fn send(address: &str, packets: &[String], spread: Duration) -> io::Result<()> {
    // Looked up each time, to follow a name that moves.
    let target = lookup_host(address).await?.min_by_key(SocketAddr::is_ipv6);
    let target = target.ok_or(io::ErrorKind::AddrNotAvailable)?;
    let any =
        if target.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
    let (socket, start) = (UdpSocket::bind(SocketAddr::new(any, 0)).await?, Instant::now());
    for (i, packet) in packets.iter().enumerate() {
        sleep_until(start + spread.mul_f64(i as f64 / packets.len() as f64)).await;
        socket.send_to(packet.as_bytes(), target).await?;
    }
    Ok(())
}

struct Push<'a> {
    prefix: &'a str,
    packet_size: usize,
    packets: Vec<String>,
    /// Each counter's total at the last push, and at this one.
    previous: HashMap<String, u64>,
    counters: &'a mut HashMap<String, u64>,
}

impl Push<'_> {
    fn stats(&mut self, stats: &Stats, exclude_ephemeral: bool) {
        let wanted = |name: &str| !(exclude_ephemeral && is_ephemeral(name));
        for topic in stats.topics.iter().flatten().filter(|topic| wanted(&topic.topic_name)) {
            let under = format!("topic.{}", topic.topic_name);
            self.count(&under, "message_count", topic.message_count);
            self.count(&under, "message_bytes", topic.message_bytes);
            self.gauge(&under, "depth", topic.depth);
            self.gauge(&under, "backend_depth", topic.backend_depth);
            self.latency(&under, &topic.e2e_processing_latency);
            for channel in topic.channels.iter().filter(|channel| wanted(&channel.channel_name)) {
                let under = format!("{under}.channel.{}", channel.channel_name);
                self.count(&under, "message_count", channel.message_count);
                self.count(&under, "requeue_count", channel.requeue_count);
                self.count(&under, "timeout_count", channel.timeout_count);
                self.gauge(&under, "depth", channel.depth);
                self.gauge(&under, "backend_depth", channel.backend_depth);
                self.gauge(&under, "in_flight_count", channel.in_flight_count);
                self.gauge(&under, "deferred_count", channel.deferred_count);
                self.gauge(&under, "clients", channel.client_count as u64);
                self.latency(&under, &channel.e2e_processing_latency);
            }
        }
        for (key, value) in stats.memory.iter().flat_map(|memory| memory.fields()) {
            match key {
                "gc_total_runs" => self.count("mem", "gc_runs", value),
                _ => self.gauge("mem", key, value),
            }
        }
    }

    fn latency(&mut self, under: &str, latency: &Latency) {
        for percentile in latency.percentiles.iter().flatten() {
            let key = format!("e2e_processing_latency_{:.0}", percentile.quantile * 100.0);
            self.gauge(under, &key, percentile.value);
        }
    }

    fn count(&mut self, under: &str, key: &str, total: u64) {
        let name = format!("{under}.{key}");
        // A lower total means that the topic or channel has been made anew.
        let before = self.previous.get(&name).copied().filter(|&before| before <= total);
        self.line(&name, total - before.unwrap_or(0), 'c');
        self.counters.insert(name, total);
    }

    fn gauge(&mut self, under: &str, key: &str, value: u64) {
        self.line(&format!("{under}.{key}"), value, 'g');
    }

    fn line(&mut self, name: &str, value: u64, kind: char) {
        let line = format!("{}{name}:{value}|{kind}\n", self.prefix);
        match self.packets.last_mut() {
            Some(packet) if packet.len() + line.len() <= self.packet_size => packet.push_str(&line),
            _ => self.packets.push(line),
        }
    }
}
