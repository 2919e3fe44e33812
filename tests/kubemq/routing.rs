//! Several destinations in one channel name.

use crate::client::*;

fn routes(json: &str) -> tempfile::NamedTempFile {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, json).unwrap();
    file
}

#[test]
fn each_destination_gets_one_copy_under_its_own_name() {
    let file = routes(r#"[{"Key": "all", "Routes": "events:e; events_store:s;queues:q"}]"#);
    let (_weir, client) = start(&["--kubemq-routes", file.path().to_str().unwrap()]);
    let mut live = client.listen("*", "");
    let mut kept = client.subscribe(replay("s", Start::StartNewOnly, 0));
    client.emit(event("e;events_store:s;queues:q;e;", "1"));
    client.emit(stored("s;events:e;queues:q", "2"));
    client.send(message("q;routes:all", "3"));
    for (events, name) in [(live.take(3), "e"), (kept.take(3), "s")] {
        assert_eq!(bodies(&events), ["1", "2", "3"]);
        assert!(events.iter().all(|event| event.channel == name));
    }
    let queued = client.take("q", 3);
    assert_eq!((&*queued[0].channel, &*queued[0].client_id), ("q", "ann"));
    assert_eq!(summary(&queued), ["1 1 1", "2 2 1", "3 3 1"]);
}

#[test]
fn one_bad_destination_stops_them_all() {
    let (_weir, client) = start(&[]);
    let crowd: String = (0..300).map(|n| format!("q{n};")).collect();
    for (name, error) in
        [("q;a b", 120), ("q;events:a.*", 107), ("q;routes:none", 102), (";", 120), (&crowd, 102)]
    {
        assert_eq!(number(&client.try_send(message(name, "x")).error), error, "{name}");
    }
    let multiplied = message(&crowd[..1000], &"x".repeat(2 << 20));
    assert_eq!(number(&client.try_send(multiplied).error), 130);
    assert_eq!(client.queues(""), []);
}

#[test]
fn a_bad_routes_file_is_refused_at_start_up() {
    for (json, cause) in [
        ("{", "line 1"),
        (r#"[{"Key": "a", "Route": "b"}]"#, "unknown field `Route`"),
        (r#"[{"Key": "a", "Routes": "routes:b"}]"#, "cannot be other routes"),
        (r#"[{"Key": "a", "Routes": "queues:b.*"}]"#, "Error 120"),
        (r#"[{"Key": "a", "Routes": "b"}, {"Key": "a", "Routes": "c"}]"#, "listed twice"),
    ] {
        let file = routes(json);
        let mut weir = Weir::stopped("weir", &["--kubemq-routes", file.path().to_str().unwrap()]);
        assert_eq!(weir.try_restart().unwrap_err().code(), Some(1));
        assert!(weir.log().contains("--kubemq-routes") && weir.log().contains(cause));
    }
}
