//! The steps back to nsqd. Weir under that name stands in for it: they use only NSQ's protocols.

use crate::nsqd_dir::NsqdDir;
use crate::support::{Weir, start, wait_until};
use crate::{bodies, drain};

#[test]
fn a_backlog_is_forwarded_to_an_nsqd_with_a_new_data_path() {
    let weir = Weir::stopped("nsqd", &[]);
    let source = NsqdDir::at(weir.data_path(), &["t:c", "lone"]);
    source.queue("t:c", 0..200, 0);
    source.queue("lone", 0..50, 0);
    let weir = weir.started();
    weir.connect().send_mpub("t", &bodies(200..300)).ok();

    let nsqd = Weir::nsqd(&[]);
    start(&format!("weir create t c --address {}", nsqd.http)).succeeds();
    for (topic, count) in [("t", 300), ("lone", 50)] {
        let (from, to) = (&weir.tcp, &nsqd.tcp);
        let mut forward =
            start(&format!("weir forward {topic} --channel c --address {from} --to {to}"));
        wait_until("all is forwarded", || weir.owed(topic, "c") == Some(0));
        forward.stops();
        let mut found = drain(&nsqd, topic, "c");
        found.sort();
        assert_eq!(found, bodies(0..count));
    }
}
