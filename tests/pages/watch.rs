use serde_json::json;

use crate::support::{Weir, http, wait_until};
use crate::{each, get};

#[test]
fn charts_are_full_before_anybody_looks() {
    let weir = Weir::start();
    weir.must("/topic/create?topic=t");
    weir.must("/channel/create?topic=t&channel=c");
    (0..3).for_each(|_| weir.publish("t", "x"));
    // The summary is whatever the last sample was, and asks for none.
    wait_until("there is a rate", || {
        get(&weir.admin, "/api/v1/watch/summary")["totals"]["in_rate"].as_f64().unwrap() > 0.0
    });
    for query in ["", "topic=t", "topic=t&channel=c&range=1h", "topic=t&range=24h"] {
        let history = get(&weir.admin, &format!("/api/v1/watch/history?{query}"));
        let peak = |series: &str| {
            let values = history["series"][series].as_array().unwrap().iter();
            values.filter_map(|value| value.as_f64()).fold(0.0, f64::max)
        };
        assert!(
            peak("in_rate") > 0.0 && peak("depth") > 0.0 && peak("oldest_age") > 0.0,
            "{query}"
        );
    }
}

#[test]
fn lists_are_searched_sorted_and_paged() {
    let weir = Weir::start();
    for (topic, count) in [("apple", 1), ("grape", 3), ("pear", 2)] {
        (0..count).for_each(|_| weir.publish(topic, "x"));
    }
    weir.must("/topic/pause?topic=pear");
    assert_eq!(get(&weir.admin, "/api/v1/watch/summary?fresh=true")["counts"]["problems"], 1);
    let topics =
        |query| each(&get(&weir.admin, &format!("/api/v1/watch/topics?{query}"))["items"], "topic");
    assert_eq!(topics("sort=-depth"), json!(["grape", "pear", "apple"]));
    assert_eq!(topics("sort=-depth&offset=1&limit=1"), json!(["pear"]));
    assert_eq!(topics("q=AP"), json!(["apple", "grape"]));
    assert_eq!(topics("problems=true"), json!(["pear"]));
    for (query, status) in
        [("topics?sort=x", 400), ("history?range=1y", 400), ("queue?topic=x", 404)]
    {
        assert_eq!(http(&weir.admin, "GET", &format!("/api/v1/watch/{query}"), b"").status, status);
    }
}
