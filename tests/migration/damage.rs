//! A damaged file is named, with what it cost, and costs nothing else.

use crate::nsqd_dir::{NsqdDir, RECORD, meta, record, segment};
use crate::support::Weir;
use crate::{bodies, drain, import, new_broker};

/// Three files for `t:c`, and one for a channel that no test damages.
fn source() -> NsqdDir {
    let source = NsqdDir::listing(&["t:c", "t:whole"]);
    source.queue("t:c", 0..250, 0);
    source.queue("t:whole", 0..90, 0);
    source
}

/// Imports twice, and each time must fail with `report`. Returns the messages of `t:c`.
#[track_caller]
fn import_damaged(source: &NsqdDir, report: &str) -> Vec<String> {
    let weir = new_broker();
    (0..2).for_each(|_| import(source, &weir).fails_with(report));
    let weir = weir.started();
    assert_eq!(drain(&weir, "t", "whole"), bodies(0..90));
    drain(&weir, "t", "c")
}

#[test]
fn a_bad_record_costs_the_rest_of_its_file() {
    let at = 40 * RECORD as usize;
    for (offset, bytes, what) in [
        (0, [0; 4], "no message starts there"),
        (0, [0xff; 4], "no message starts there"),
        (20, [0; 4], "no message starts there"),
        (0, [0x7f; 4], "the file ends in the middle of a message"),
    ] {
        let (source, file) = (source(), segment("t:c", 1));
        source.edit(&file, |data| data[at + offset..][..4].copy_from_slice(&bytes));
        let report = format!(
            "{file} is damaged at offset {at}: {what}. The messages before that are imported; the \
             {} bytes from there on are not",
            60 * RECORD
        );
        assert_eq!(import_damaged(&source, &report), bodies((0..140).chain(200..250)));
    }
}

#[test]
fn a_repaired_file_is_picked_up_where_the_damage_was() {
    let (source, weir) = (source(), new_broker());
    source.edit(&segment("t:c", 1), |data| data.truncate(40 * RECORD as usize + 9));
    import(&source, &weir).exits_with(1);
    source.queue("t:c", 0..250, 0);
    import(&source, &weir).succeeds();
    assert_eq!(drain(&weir.started(), "t", "c"), bodies((0..140).chain(200..250).chain(140..200)));
}

#[test]
fn a_last_file_that_is_cut_short_is_reported() {
    for extra in [0, 9] {
        let (source, file) = (source(), segment("t:c", 2));
        source.edit(&file, |data| data.truncate(20 * RECORD as usize + extra));
        let report = format!("{file} is damaged at offset {}", 20 * RECORD);
        assert_eq!(import_damaged(&source, &report), bodies(0..220));
    }
}

#[test]
fn a_missing_or_unreadable_file_is_reported() {
    let (source, file) = (source(), segment("t:c", 1));
    source.remove(&file);
    let report = format!("{} counts on 1 file(s) from number 1 on", meta("t:c"));
    assert_eq!(import_damaged(&source, &report), bodies((0..100).chain(200..250)));
    std::fs::create_dir(source.path.join(&file)).unwrap();
    let report = format!("{file} cannot be read, and is not imported");
    assert_eq!(import_damaged(&source, &report), bodies((0..100).chain(200..250)));
}

#[test]
fn a_queue_whose_positions_are_damaged_is_imported_whole() {
    for positions in
        ["", "250\n0,x\n2,1900\n", "250\n0,0\n", "1\n9,0\n2,1900\n", "250\n0,99999\n2,1900\n"]
    {
        let source = source();
        source.write(&meta("t:c"), positions);
        let found = import_damaged(&source, &format!("{} is damaged", meta("t:c")));
        assert_eq!(found, bodies(0..250), "{positions:?}");
    }
}

#[test]
fn what_a_crashed_nsqd_wrote_and_did_not_record_is_imported() {
    let (source, weir) = (source(), new_broker());
    source.edit(&segment("t:c", 2), |data| data.extend(record(250)));
    source.write(&segment("t:c", 3), record(251));
    source.write(&segment("unlisted:c", 0), record(0));
    source.write(&format!("{}.123.tmp", meta("t:c")), "1\n");
    import(&source, &weir).succeeds();
    let weir = weir.started();
    assert_eq!(drain(&weir, "t", "c"), bodies(0..252));
    assert_eq!(drain(&weir, "unlisted", "c"), bodies(0..1));
}

#[test]
fn files_that_nsqd_would_not_read_either_are_named() {
    let (source, weir) = (source(), new_broker());
    let files = [format!("{}.bad", segment("t:c", 7)), segment("u#ephemeral:c", 0)];
    files.iter().for_each(|file| source.write(file, record(0)));
    let mut import = import(&source, &weir);
    import.succeeds();
    assert!(
        files.iter().all(|file| import.read("stderr").contains(&format!("{file} is not imported")))
    );
}

#[test]
fn a_damaged_listing_stops_the_start_and_a_damaged_queue_does_not() {
    let mut weir = Weir::stopped("nsqd", &[]);
    let source = NsqdDir::at(weir.data_path(), &["t:c"]);
    source.queue("t:c", 0..50, 0);
    source.edit(&segment("t:c", 0), |data| data.extend(&record(50)[..20]));
    source.edit("nsqd.dat", |data| data.truncate(20));
    assert_eq!(weir.try_restart().unwrap_err().code(), Some(1));
    assert!(weir.log().contains("nsqd.dat is damaged"));

    source.remove("nsqd.dat");
    weir.restart();
    assert!(weir.log().contains(&format!("{} is damaged", segment("t:c", 0))));
    assert_eq!(drain(&weir, "t", "c"), bodies(0..50));
}
