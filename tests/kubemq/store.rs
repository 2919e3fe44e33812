//! The Events Store.

use crate::client::*;

fn sequences(events: Vec<EventReceive>) -> Vec<u64> {
    events.iter().map(|event| event.sequence).collect()
}

fn first_kept(client: &Client, channel: &str) -> u64 {
    client.subscribe(replay(channel, Start::StartFromFirst, 0)).reply().sequence
}

#[test]
fn every_start_position_is_found_in_memory_and_on_disk() {
    let (mut weir, mut client) = start(&[]);
    let padding = " ".repeat(8 << 10);
    client.store("s", (1..=300).map(|n| format!("{n}{padding}")));
    let middle = unix_nanos();
    client.store("s", (301..=400).map(|n| format!("{n}{padding}")));

    for last in 400..403 {
        let stamp = client.subscribe(replay("s", Start::StartAtSequence, 301)).reply().timestamp;
        assert!((middle..unix_nanos()).contains(&stamp));
        let readers = [
            (Start::StartNewOnly, 0, last + 1),
            (Start::StartFromFirst, 7, 1),
            (Start::StartFromLast, 0, last),
            (Start::StartAtSequence, 150, 150),
            (Start::StartAtSequence, i64::MAX, last + 1),
            (Start::StartAtTime, middle, 301),
            (Start::StartAtTime, stamp, 301),
            (Start::StartAtTime, i64::MAX, last + 1),
            (Start::StartAtTime, middle / 1_000_000_000 - 600, 1),
            (Start::StartAtTime, middle / 1_000_000_000 + 600, last + 1),
            (Start::StartAtTimeDelta, 600, 1),
            (Start::StartAtTimeDelta, i64::MAX, 1),
        ]
        .map(|(start, value, first)| (client.subscribe(replay("s", start, value)), first));
        client.store("s", [last + 1]);
        for (mut reader, first) in readers {
            for sequence in first..=last + 1 {
                let event = reader.reply();
                assert_eq!(
                    (event.sequence, text(&event.body).trim()),
                    (sequence, &*sequence.to_string())
                );
            }
        }
        if last == 401 {
            // Enough to bring on a checkpoint, which takes every store's events out of memory.
            weir.publish("witness", "x");
            client.store("filler", vec!["x".repeat(1 << 20); 40]);
            wait_until("they are in a segment", || {
                weir.topic_stats("witness")["backend_depth"] == 1
            });
            assert!(weir.terminate().success());
        }
        client = restart(&mut weir);
    }
}

#[test]
fn a_time_delta_leaves_out_what_is_older() {
    let (_weir, client) = start(&[]);
    client.store("s", ["old"]);
    let stored_by = unix_nanos();
    wait_until("it is a second old", || unix_nanos() > stored_by + 1_000_000_000);
    let mut reader = client.subscribe(replay("s", Start::StartAtTimeDelta, 1));
    client.store("s", ["new"]);
    assert_eq!(reader.reply().body, "new");
}

#[test]
fn positions_survive_a_kill_and_beat_every_start_but_a_sequence() {
    let (mut weir, client) = start(&[]);
    let own = replay("s", Start::StartFromFirst, 0);
    let member = |start| Subscribe { group: "g".into(), ..replay("s", start, 1) };
    client.store("s", 1..=3);
    for asked in [own.clone(), member(Start::StartFromFirst)] {
        assert_eq!(sequences(client.subscribe(asked).take(3)), [1, 2, 3]);
    }
    // Its sync takes the positions along.
    client.store("other", [1]);

    let client = restart(&mut weir);
    client.store("s", 4..=5);
    for asked in [own.clone(), member(Start::StartAtSequence)] {
        assert_eq!(sequences(client.subscribe(asked).take(2)), [4, 5]);
    }
    let rewound =
        Subscribe { client_id: own.client_id.clone(), ..replay("s", Start::StartAtSequence, 2) };
    assert_eq!(client.subscribe(rewound).reply().sequence, 2);
    assert_eq!(client.subscribe(Subscribe { channel: "other".into(), ..own }).reply().sequence, 1);
}

#[test]
fn replay_runs_into_live_events_with_no_gap_and_a_slow_reader_misses_nothing() {
    let (weir, client) = start(&["--kubemq-subscriber-buffer=1KiB"]);
    let mut slow = client.subscribe(replay("s", Start::StartNewOnly, 0));
    let (body, all) = ("x".repeat(1000), Vec::from_iter(1..=4000));
    client.store("s", vec![&body; 2000]);
    let writer = Client::new(&weir);
    std::thread::scope(|scope| {
        scope.spawn(|| (0..100).for_each(|_| writer.store("s", vec![&body; 20])));
        assert_eq!(
            sequences(client.subscribe(replay("s", Start::StartFromFirst, 0)).take(4000)),
            all
        );
    });
    assert_eq!(sequences(slow.take(4000)), all);
}

#[test]
fn a_group_shares_the_events() {
    ["--threads=1", "--threads=2"].into_iter().for_each(share_events);
}

fn share_events(threads: &str) {
    let (_weir, client) = start(&[threads]);
    let member =
        || client.subscribe(Subscribe { group: "g".into(), ..replay("s", Start::StartNewOnly, 0) });
    let members = [member(), member()];
    (1..=40).for_each(|n| client.store("s", [n]));
    wait_until("all are handed over", || {
        client.list("events_store", "")[0]["outgoing"]["messages"] == 40
    });
    // Deleting it ends the subscriptions.
    assert!(client.manage("delete-channel", "events_store", "s").executed);
    let shares =
        members.map(|mut call| sequences(std::iter::from_fn(|| call.next().ok()).collect()));
    assert!(shares.iter().all(|share| share.len() >= 5 && share.is_sorted()), "{shares:?}");
    let mut all = shares.concat();
    all.sort();
    assert_eq!(all, Vec::from_iter(1..=40));
}

#[test]
fn retention_by_count_applies_to_stores_that_were_there_before() {
    let (mut weir, client) = start(&[]);
    client.store("s", 1..=100);
    weir.flags.push("--store-max-events=10".into());
    let client = restart(&mut weir);
    wait_until("ten are left", || first_kept(&client, "s") == 91);
    assert_eq!(client.subscribe(replay("s", Start::StartAtSequence, 5)).reply().sequence, 91);
}

#[test]
fn retention_by_size_keeps_the_latest() {
    let (_weir, client) = start(&["--store-max-size=100KiB"]);
    (0..100).for_each(|_| client.store("s", ["x".repeat(10 << 10)]));
    wait_until("about ten are left", || (89..=92).contains(&first_kept(&client, "s")));
}

#[test]
fn retention_by_age_does_not_restart_the_sequence() {
    let (mut weir, client) = start(&["--store-max-age=200ms"]);
    client.store("s", 1..=5);
    let mut last = 5;
    wait_until("the first have gone", || {
        let mut reader = client.subscribe(replay("s", Start::StartFromFirst, 0));
        last += 1;
        client.store("s", [last]);
        reader.reply().sequence > 5
    });
    let client = restart(&mut weir);
    let mut reader = client.subscribe(replay("s", Start::StartNewOnly, 0));
    client.store("s", ["next"]);
    assert_eq!(reader.reply().sequence, last + 1);
}
