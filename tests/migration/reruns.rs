//! However often an import runs, and wherever it stops, each message arrives once.

use rustix::process::Signal;

use crate::nsqd_dir::{NsqdDir, meta, record_with, segment};
use crate::support::{Weir, wait_until};
use crate::{bodies, drain, import, new_broker};

#[test]
fn a_finished_import_undoes_nothing_that_has_happened_since() {
    let source = NsqdDir::listing(&["t:a", "!t:b", "t:deleted", "deleted:c"]);
    ["t:a", "t:deleted", "deleted:c"].iter().for_each(|queue| source.queue(queue, 0..150, 0));
    let mut weir = new_broker();
    import(&source, &weir).succeeds();
    weir.restart();
    assert_eq!(drain(&weir, "t", "a"), bodies(0..150));
    weir.must("/channel/unpause?topic=t&channel=b");
    weir.must("/channel/delete?topic=t&channel=deleted");
    weir.must("/topic/delete?topic=deleted");
    weir.terminate();

    let moved = NsqdDir::listing(&[]);
    source.files().iter().for_each(|(name, bytes)| moved.write(name, bytes));
    for source in [&source, &moved] {
        assert!(import(source, &weir).succeeds().contains("imported already"));
    }
    weir.restart();
    assert_eq!([weir.owed("t", "a"), weir.owed("t", "deleted")], [Some(0), None]);
    assert_eq!(weir.channel_stats("t", "b")["paused"], false);
    assert!(weir.topic_stats("deleted").is_null());
}

#[test]
fn after_nsqd_has_run_again_only_what_is_new_is_imported() {
    let (source, weir) = (NsqdDir::listing(&["t:c", "u:c"]), new_broker());
    source.queue("t:c", 0..50, 0);
    source.queue("u:c", 0..50, 0);
    import(&source, &weir).succeeds();
    source.queue("t:c", 0..180, 20);
    // Deleted and made again, so that its file has the old name and other messages.
    source.queue("u:c", 50..60, 0);
    import(&source, &weir).succeeds();
    let weir = weir.started();
    assert_eq!(drain(&weir, "t", "c"), bodies(0..180));
    assert_eq!(drain(&weir, "u", "c"), bodies(0..60));
}

#[test]
fn the_old_files_can_go_in_any_order() {
    let mut weir = Weir::stopped("nsqd", &[]);
    let source = NsqdDir::at(weir.data_path(), &["t:c"]);
    source.queue("t:c", 0..150, 30);
    weir.restart();
    for name in [&meta("t:c"), "nsqd.dat", &segment("t:c", 1), &segment("t:c", 0)] {
        source.remove(name);
        weir.restart();
        assert_eq!(weir.owed("t", "c"), Some(120), "without {name}");
    }
    assert_eq!(drain(&weir, "t", "c"), bodies(30..150));
}

/// The bytes that a process has read so far.
fn bytes_read(pid: u32) -> u64 {
    let io = std::fs::read_to_string(format!("/proc/{pid}/io")).unwrap();
    io.lines().find_map(|line| line.strip_prefix("rchar: ")?.parse().ok()).unwrap()
}

#[test]
#[cfg(target_os = "linux")]
fn an_interrupted_import_goes_on_from_where_it_was() {
    const COUNT: u64 = 24_000;
    let (source, padding) = (NsqdDir::listing(&["t:a", "t:b"]), " ".repeat(2000));
    for (queue, numbers) in [("t:a", 0..COUNT), ("t:b", 500..COUNT)] {
        let records = numbers.map(|n| record_with(n, 0, &format!("{n:08}{padding}")));
        for (records, file) in Vec::from_iter(records).chunks(5000).zip(0..) {
            source.write(&segment(queue, file), records.concat());
        }
    }
    for signal in [Signal::KILL, Signal::TERM] {
        let mut weir = new_broker();
        let mut first = import(&source, &weir);
        // Well over what may be waiting for a sync, so that some of it is on disk.
        wait_until("it is under way", || bytes_read(first.pid()) > 32 << 20);
        first.signal(signal);
        if signal == Signal::TERM {
            first.fails_with("run the same command again");
        }
        drop(first);
        weir.restart();
        assert!(weir.log().contains("is not finished"));
        assert!((1..COUNT).contains(&weir.owed("t", "a").unwrap()));
        weir.kill();

        import(&source, &weir).succeeds();
        weir.restart();
        assert!(!weir.log().contains("is not finished"));
        for (channel, first) in [("a", 0), ("b", 500)] {
            let found = drain(&weir, "t", channel);
            assert!(found.iter().map(|body| &body[..8]).eq(&bodies(first..COUNT)), "{channel}");
        }
    }
}
