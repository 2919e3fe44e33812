//! `/metrics` and the health checks.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::support::{Certs, Weir, alerted_series, http, wait_until};
use crate::{amqp_as, api};

/// Each sample must follow its family's type, and come once.
fn scrape(weir: &Weir) -> BTreeMap<String, f64> {
    let (reply, mut all, mut family) = (weir.get("/metrics"), BTreeMap::new(), "");
    assert!(reply.header("Content-Type").unwrap().contains("version=0.0.4"));
    for line in reply.body.lines().filter(|line| !line.starts_with("# HELP")) {
        if let Some(kind) = line.strip_prefix("# TYPE ") {
            family = kind.split(' ').next().unwrap();
            continue;
        }
        let (series, value) = line.rsplit_once(' ').unwrap();
        assert!(series.starts_with(family), "{line}");
        assert_eq!(all.insert(series.into(), value.parse().unwrap()), None, "{line}");
    }
    all
}

#[test]
fn a_scrape_tells_rates_depth_age_redeliveries_syncs_and_disk() {
    let weir = Weir::start();
    let mut consumer = weir.subscribe("t", "c", 1);
    ["a", "b", "c"].iter().for_each(|body| weir.publish("t", body));
    let first = consumer.message();
    let second = consumer.finish(&first).message();
    consumer.send(format!("RDY 0\nREQ {} 60000\n", second.id));
    let of_channel =
        |name| format!(r#"weir_channel_{name}{{namespace="/",topic="t",channel="c"}}"#);
    wait_until("it has waited", || {
        let all = scrape(&weir);
        all[&of_channel("requeued_total")] == 1.0
            && all[&of_channel("oldest_message_age_seconds")] > 0.0
    });
    let all = scrape(&weir);
    for (name, value) in [
        ("received_total", 3.0),
        ("delivered_total", 2.0),
        ("finished_total", 1.0),
        ("ready_messages", 1.0),
        ("delayed_messages", 1.0),
        ("consumers", 1.0),
    ] {
        assert_eq!(
            (all[&of_channel(name)], all[&format!("weir_{name}")]),
            (value, value),
            "{name}"
        );
    }
    assert_eq!(all[r#"weir_connections{protocol="nsq"}"#], 1.0);
    assert!(all["weir_sync_duration_seconds_count"] >= 3.0);
    assert_eq!(
        all["weir_sync_duration_seconds_count"],
        all[r#"weir_sync_duration_seconds_bucket{le="+Inf"}"#]
    );
    assert!(all["weir_disk_free_bytes"] > all["weir_disk_floor_bytes"]);

    weir.must("/topic/delete?topic=t");
    weir.publish("u", "x");
    assert_eq!(scrape(&weir)["weir_published_total"], 4.0, "a total never falls");
}

#[test]
fn labels_are_bounded_and_names_stay_text() {
    let weir = Weir::with(&["--metrics-max-series=3"]);
    amqp_as(&weir, "").unwrap().fill("a\"}\\ 1", &["x"]);
    let _passing = weir.subscribe("gone#ephemeral", "c", 0);
    (0..20).for_each(|n| weir.publish(&format!("t{n}"), "x"));
    let all = scrape(&weir);
    let labelled: Vec<_> =
        all.keys().filter_map(|key| key.strip_prefix("weir_topic_published_total")).collect();
    let expected =
        [r#"a\"}\\ 1"#, "t0", "t1"].map(|name| format!(r#"{{namespace="/",topic="{name}"}}"#));
    assert_eq!(labelled, expected);
    assert_eq!([all["weir_unlabelled_queues"], all["weir_published_total"]], [18.0, 21.0]);
}

#[test]
fn a_node_that_takes_no_messages_is_live_and_not_ready() {
    let statuses = |weir: &Weir| {
        [&weir.http, &weir.admin].map(|port| {
            ["live", "ready"]
                .map(|check| http(port, "GET", &format!("/health/{check}"), b"").status)
        })
    };
    let weir = Weir::guarded(&[]);
    assert_eq!(statuses(&weir), [[200, 200]; 2]);
    api(&weir, "POST", "/drain", Value::Null);
    assert_eq!(statuses(&weir), [[200, 503]; 2]);
    assert_eq!(statuses(&Weir::with(&["--min-free-disk=1000TiB"])), [[200, 503]; 2]);
}

#[test]
fn the_sample_alerts_name_series_that_exist() {
    let weir = Certs::generate().serve(&[]);
    let page = weir.get("/metrics").body;
    // A replica group has the others, and its tests look for them.
    let names: Vec<_> = alerted_series().filter(|name| !name.starts_with("weir_group_")).collect();
    assert!(names.len() > 10);
    for name in names {
        assert!(page.contains(&format!("# TYPE {name} ")), "{name}");
    }
}
