//! What an import brings over, and when it refuses to start.

use std::fs::File;

use crate::nsqd_dir::{NsqdDir, TIMESTAMP, meta, record_with, segment};
use crate::support::{Weir, start};
use crate::{bodies, drain, import, import_with, new_broker};

#[test]
fn each_channel_gets_its_own_backlog_and_then_its_topics() {
    let source = NsqdDir::listing(&["t:a", "t:b", "t:empty", "lone", "idle"]);
    source.queue("t:a", 0..350, 0);
    source.queue("t:b", 0..350, 230);
    source.queue("t", 350..400, 0);
    source.queue("lone", 0..200, 100);
    let (before, weir) = (source.files(), new_broker());
    let summary = import(&source, &weir).succeeds();
    assert!(summary.ends_with("imported 3 topic(s), 3 channel(s), 620 message(s)\n"), "{summary}");
    assert!(source.files() == before, "the source has changed");

    let weir = weir.started();
    weir.publish("t", "00000400");
    assert_eq!(drain(&weir, "t", "a"), bodies(0..401));
    assert_eq!(drain(&weir, "t", "b"), bodies(230..401));
    assert_eq!(drain(&weir, "t", "empty"), bodies(350..401));
    assert_eq!(drain(&weir, "lone", "first"), bodies(100..200));
    assert_eq!(weir.topic_stats("idle")["depth"], 0);
}

#[test]
fn channels_keep_their_own_order_however_many_and_however_they_differ() {
    let (source, mut random) = (NsqdDir::listing(&[]), fastrand::Rng::with_seed(7));
    let backlogs = (0..70).map(|channel| {
        let mut numbers: Vec<_> = (0..150).filter(|_| random.u8(..4) > 0).collect();
        // Requeued messages are out of order, and may be there twice.
        numbers.extend([random.u64(..150), random.u64(..150)]);
        numbers.rotate_left(random.usize(..3));
        source.queue(&format!("t:c{channel}"), numbers.clone(), 0);
        numbers
    });
    let (backlogs, weir): (Vec<_>, _) = (backlogs.collect(), new_broker());
    import(&source, &weir).succeeds();
    let weir = weir.started();
    for (channel, numbers) in backlogs.into_iter().enumerate() {
        assert_eq!(drain(&weir, "t", &format!("c{channel}")), bodies(numbers));
    }
}

#[test]
fn pauses_are_kept() {
    let source = NsqdDir::listing(&["!t", "t:a", "!u:a", "u:b"]);
    source.queue("t:a", 0..5, 0);
    source.queue("t", 5..8, 0);
    source.queue("u:a", 0..5, 0);
    let weir = new_broker();
    import(&source, &weir).succeeds();
    let weir = weir.started();

    assert_eq!(weir.topic_stats("t")["depth"], 3);
    assert_eq!(drain(&weir, "t", "a"), bodies(0..5));
    weir.must("/topic/unpause?topic=t");
    assert_eq!(drain(&weir, "t", "a"), bodies(5..8));
    assert_eq!(["a", "b"].map(|c| weir.channel_stats("u", c)["paused"].clone()), [true, false]);
    weir.must("/channel/unpause?topic=u&channel=a");
    assert_eq!(drain(&weir, "u", "a"), bodies(0..5));
}

#[test]
fn a_message_keeps_its_time_its_attempts_and_a_body_of_any_size() {
    let (source, large) = (NsqdDir::listing(&["t:a", "t:b"]), "é\n".repeat(4 << 20));
    source
        .write(&segment("t:a", 0), [record_with(1, 3, "tea"), record_with(2, 0, &large)].concat());
    source.write(&segment("t:b", 0), record_with(1, 0, "tea"));
    let weir = new_broker();
    import(&source, &weir).succeeds();
    let weir = weir.started();
    for (channel, attempts) in [("a", 4), ("b", 1)] {
        let mut consumer = weir.subscribe("t", channel, 2);
        let (count, mut messages) = (weir.owed("t", channel).unwrap(), Vec::new());
        (0..count).for_each(|_| messages.push(consumer.message()));
        messages.sort_by_key(|message| message.timestamp);
        let (tea, rest) = messages.split_first().unwrap();
        assert_eq!((&*tea.body, tea.timestamp, tea.attempts), ("tea", TIMESTAMP + 1, attempts));
        assert_eq!(rest.iter().any(|message| message.body == large), channel == "a");
    }
}

#[test]
fn an_import_adds_to_what_the_broker_has() {
    let mut weir = Weir::start();
    weir.publish("waiting", "00000000");
    drop(weir.subscribe("t", "own", 0));
    weir.terminate();
    let source = NsqdDir::listing(&["waiting:a", "waiting:b", "t:a"]);
    source.queue("waiting:a", 1..3, 0);
    source.queue("t:a", 0..3, 0);
    source.queue("t", 3..5, 0);
    import(&source, &weir).succeeds();
    weir.restart();
    assert_eq!(drain(&weir, "waiting", "a"), bodies(0..3));
    assert_eq!(drain(&weir, "waiting", "b"), bodies(0..1));
    assert_eq!(drain(&weir, "t", "a"), bodies(0..5));
    assert_eq!(drain(&weir, "t", "own"), bodies(3..5));
}

#[test]
fn files_from_windows_an_editor_or_an_old_nsqd_are_read() {
    let source = NsqdDir::listing(&["!a.diskqueue.000001.dat:c"]);
    let queue = "a.diskqueue.000001.dat;c";
    source.queue(queue, 0..150, 20);
    for name in ["nsqd.dat", &meta(queue)] {
        source.edit(name, |bytes| {
            *bytes =
                format!("\u{feff}{}", str::from_utf8(bytes).unwrap().replace('\n', "\r\n")).into();
        });
    }
    for name in ["nsqd.dat", "nsqd.512.dat"] {
        std::fs::rename(source.path.join("nsqd.dat"), source.path.join(name)).unwrap();
        let weir = new_broker();
        import(&source, &weir).succeeds();
        let stats = weir.started().channel_stats("a.diskqueue.000001.dat", "c");
        assert_eq!((stats["depth"].as_u64(), stats["paused"].as_bool()), (Some(130), Some(true)));
    }
}

#[test]
fn without_the_room_nothing_is_imported() {
    let (source, weir) = (NsqdDir::listing(&["t:c"]), new_broker());
    source.queue("t:c", 0..10, 0);
    import_with(&source, &weir, "--min-free-disk 900PiB").fails_with("MiB of free disk");
    let mut weir = weir.started();
    assert!(weir.topic_stats("t").is_null());
    weir.terminate();
    import(&source, &weir).succeeds();
    assert_eq!(drain(&weir.started(), "t", "c"), bodies(0..10));
}

#[test]
fn a_directory_that_is_in_use_is_refused() {
    let (source, weir) = (NsqdDir::listing(&["t"]), new_broker());
    let nsqd = File::open(&source.path).unwrap();
    nsqd.lock().unwrap();
    import(&source, &weir).fails_with("stop nsqd");
    let path = source.path.display();
    start(&format!("weir import {path} --data-path {path}/.")).fails_with("in use");
    start(&format!("nsqd -data-path {path} -tcp-address= -http-address=")).fails_with("in use");
    nsqd.unlock().unwrap();
    import(&source, &weir.started()).fails_with("in use");
    assert_eq!(Vec::from_iter(source.files().into_keys()), ["nsqd.dat"]);
}

#[test]
fn a_directory_that_is_not_nsqds_is_refused() {
    start("weir import missing").fails_with("cannot open missing");
    start("weir import stdin").fails_with("cannot read stdin");
    let mut import = start("weir import .");
    import.fails_with("no nsqd.dat");
    assert!(!import.dir.path().join("weir-data").exists());
}

#[test]
fn swapping_the_binary_strands_no_backlog() {
    for name in ["nsqd", "weir"] {
        let mut weir = Weir::stopped(name, &[]);
        let source = NsqdDir::at(weir.data_path(), &["t:c"]);
        source.queue("t:c", 0..250, 10);
        let before = source.files();
        weir.restart();
        assert!(weir.log().contains("240 message(s)"));
        assert_eq!(drain(&weir, "t", "c"), bodies(10..250));

        weir.terminate();
        weir.restart();
        assert!(weir.log().contains("imported already"));
        assert_eq!(weir.owed("t", "c"), Some(0));
        for (name, bytes) in &before {
            assert!(std::fs::read(source.path.join(name)).unwrap() == *bytes, "{name} has changed");
        }
    }
}
