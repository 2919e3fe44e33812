use crate::running::{broker_with, numbers, start, take_all, unfinished, wait_drained};
use crate::support::{Weir, wait_until};

#[test]
fn nsq_to_nsq_shares_messages_among_the_destinations_that_work() {
    let (from, mut to) = (broker_with(&numbers(1000)), [(); 3].map(|()| Weir::start()));
    to[1].kill();
    let flags =
        to.each_ref().map(|to| format!("-destination-nsqd-tcp-address {}", to.tcp)).join(" ");
    let mut tool = start(&format!("nsq_to_nsq -topic t -nsqd-tcp-address {} {flags}", from.tcp));
    wait_drained(&from, "t", "nsq_to_nsq");
    tool.stops();
    let shares = [take_all(&to[0], "t"), take_all(&to[2], "t")];
    assert!(shares.iter().all(|share| !share.is_empty()));
    let mut all = shares.concat();
    all.sort();
    assert!(all == numbers(1000));
}

#[test]
fn nothing_is_finished_until_the_destination_confirms_it() {
    let (from, mut to) = (broker_with(&numbers(100)), Weir::start());
    to.kill();
    let line = format!("weir forward t --address {} --to {}", from.tcp, to.tcp);
    let mut tool = start(&line);
    wait_until("it has tried", || tool.read("stderr").contains("retrying"));
    tool.stops();
    assert_eq!(from.channel_stats("t", "forward")["depth"], 100);

    let _tool = start(&line);
    to.restart();
    wait_drained(&from, "t", "forward");
    assert_eq!(take_all(&to, "t").len(), 100);
}

#[test]
fn a_refused_message_is_kept_and_its_neighbours_pass() {
    let (from, to) =
        (broker_with(&["tea", "coffee", "rice"]), Weir::with(&["--max-msg-size", "4"]));
    let _tool = start(&format!("weir forward t --address {} --to {}", from.tcp, to.tcp));
    wait_until("it is requeued", || from.channel_stats("t", "forward")["deferred_count"] == 1);
    wait_until("the others are finished", || unfinished(&from, "t", "forward") == Some(1));
    assert_eq!(take_all(&to, "t"), ["tea", "rice"]);
}

#[test]
fn a_filter_passes_only_the_chosen_messages_and_fields() {
    let weir = broker_with(&[r#"{"k":1,"a":2,"b":3}"#, r#"{"k":2,"a":4}"#, "{}", "tea"]);
    let filter = "--require-json-field k --require-json-value 1 --whitelist-json-field a";
    let _tool =
        start(&format!("weir forward t --address {0} --to {0} --to-topic u {filter}", weir.tcp));
    wait_drained(&weir, "t", "forward");
    assert_eq!(take_all(&weir, "u"), [r#"{"a":2}"#]);
}

#[test]
fn a_long_outage_does_not_pile_messages_up() {
    let (from, mut to) =
        (Weir::with(&["--msg-timeout=50ms", "--max-msg-timeout=50ms"]), Weir::start());
    from.connect().send_mpub("t", &numbers(20)).ok();
    to.kill();
    let _tool =
        start(&format!("weir forward t --max-in-flight 2 --address {} --to {}", from.tcp, to.tcp));
    wait_until("it asks for no more", || {
        let client = &from.channel_stats("t", "forward")["clients"][0];
        client["message_count"].as_u64() > Some(0) && client["ready_count"] == 0
    });
    to.restart();
    wait_drained(&from, "t", "forward");
    let mut arrived = take_all(&to, "t");
    arrived.sort();
    arrived.dedup();
    assert_eq!(arrived, numbers(20));
}

#[test]
fn a_topic_is_not_forwarded_to_itself_under_any_name() {
    let weir = broker_with(&["tea"]);
    let (host, port) = weir.tcp.split_once(':').unwrap();
    let as_one_number = host.parse::<std::net::Ipv4Addr>().unwrap().to_bits();
    for source in [
        format!("--address {}", weir.tcp),
        format!("--address {as_one_number}:{port}"),
        format!("--lookupd {}", weir.lookupd_http),
    ] {
        start(&format!("weir forward t {source} --to {}", weir.tcp)).fails_with("its own messages");
    }
    assert_eq!(weir.topic_stats("t")["message_count"], 1);
    assert_eq!(weir.channel_stats("t", "forward")["depth"], 1);
}
