//! What is pushed to statsd.

use std::net::UdpSocket;

use crate::support::{PATIENCE, Weir};
use crate::{numbered, sorted};

/// Starts a broker, publishes three messages, and returns every line pushed until the second push
/// that shows them has begun.
fn pushed(flags: &[&str]) -> (Weir, Vec<String>) {
    let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    let address = format!("--statsd-address={}", socket.local_addr().unwrap());
    let own = [&address, "--statsd-interval=100ms", "--statsd-udp-packet-size=200"];
    let weir = Weir::with(&[&own, flags].concat());
    weir.publish("e#ephemeral", "x");
    let _consumers = ["c", "e#ephemeral"].map(|channel| weir.subscribe("t", channel, 0));
    weir.connect().send_mpub("t", &numbered(3)).ok();

    let (mut lines, mut packet) = (Vec::<String>::new(), [0; 2000]);
    while lines.iter().filter(|line| line.ends_with("channel.c.depth:3|g")).count() < 2 {
        let size = socket.recv(&mut packet).unwrap();
        assert!(size <= 200);
        lines.extend(str::from_utf8(&packet[..size]).unwrap().lines().map(String::from));
    }
    (weir, lines)
}

#[test]
fn counters_are_differences_and_gauges_are_levels() {
    let (weir, lines) = pushed(&["--e2e-processing-latency-percentile=0.99"]);
    let prefix = format!("nsq.{}.", weir.http.replace(['.', ':'], "_"));
    let values = |name: &str, kind: &str| -> Vec<u64> {
        let name = format!("{prefix}{name}:");
        lines
            .iter()
            .filter_map(|l| l.strip_prefix(&name)?.strip_suffix(kind)?.parse().ok())
            .collect()
    };
    for (name, total) in
        [("message_count", 3), ("message_bytes", 18), ("channel.c.message_count", 3)]
    {
        assert_eq!(values(&format!("topic.t.{name}"), "|c").iter().sum::<u64>(), total, "{name}");
    }
    for (under, kind, names) in [
        ("topic.t", "|g", "depth backend_depth e2e_processing_latency_99"),
        ("topic.t.channel.c", "|c", "requeue_count timeout_count"),
        ("topic.t.channel.c", "|g", "backend_depth in_flight_count deferred_count clients"),
        ("topic.t.channel.c", "|g", "e2e_processing_latency_99"),
        ("topic.e#ephemeral", "|g", "depth"),
        ("mem", "|g", "heap_objects heap_in_use_bytes next_gc_bytes gc_pause_usec_99"),
        ("mem", "|c", "gc_runs"),
    ] {
        for name in names.split(' ').map(|name| format!("{under}.{name}")) {
            assert!(!values(&name, kind).is_empty(), "no {name} in {:#?}", sorted(lines.clone()));
        }
    }
}

#[test]
fn the_prefix_and_what_is_left_out_can_be_chosen() {
    let flags = ["--statsd-prefix=own", "--statsd-mem-stats=false", "--statsd-exclude-ephemeral"];
    for line in pushed(&flags).1 {
        assert!(line.starts_with("own.topic.t.") && !line.contains('#'), "{line}");
    }
}
