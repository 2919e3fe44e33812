use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::sync::mpsc::{Receiver, channel};

use crate::running::{broker_with, numbers, start, take_all, wait_drained};
use crate::support::{PATIENCE, wait_until};

const NO_WAITS: &str =
    "--consumer-opt default_requeue_delay,0 --consumer-opt max_backoff_duration,0";

/// Answers with these statuses in turn, then with 200. Returns its URL and the whole requests.
fn server(statuses: &'static [u16]) -> (String, Receiver<String>) {
    let (listener, (heard, requests)) = (TcpListener::bind("127.0.0.1:0").unwrap(), channel());
    let url = format!("http://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for (index, stream) in listener.incoming().flatten().enumerate() {
            let (mut stream, mut request) = (BufReader::new(stream), String::new());
            while stream.read_line(&mut request).is_ok_and(|len| len > 2) {}
            let length = request.lines().find_map(|line| line.strip_prefix("Content-Length: "));
            let length = length.map_or(0, |text| text.parse().unwrap());
            _ = stream.by_ref().take(length).read_to_string(&mut request);
            _ = heard.send(request);
            let status = statuses.get(index).unwrap_or(&200);
            _ = write!(stream.get_mut(), "HTTP/1.0 {status} x\r\nLocation: /moved\r\n\r\n");
        }
    });
    (url, requests)
}

#[test]
fn nsq_to_http_posts_the_body_with_the_given_headers() {
    let (weir, (url, requests)) = (broker_with(&["tea"]), server(&[204]));
    let flags = format!("-post {url}/in -content-type text/plain -header X-Key:a:b -n 2");
    let mut tool = start(&format!("nsq_to_http -topic t -nsqd-tcp-address {} {flags}", weir.tcp));
    let request = requests.recv_timeout(PATIENCE).unwrap();
    for part in ["POST /in ", "Content-Type: text/plain\r\n", "X-Key: a:b\r\n", "\r\n\r\ntea"] {
        assert!(request.contains(part), "{request}");
    }
    wait_drained(&weir, "t", "nsq_to_http");
    tool.stops();
}

#[test]
fn a_get_is_escaped_and_needs_a_200() {
    let (weir, (url, requests)) = (broker_with(&["a&b c"]), server(&[204]));
    let _tool =
        start(&format!("weir webhook t --address {} --get {url}/?m=%s {NO_WAITS}", weir.tcp));
    wait_drained(&weir, "t", "webhook");
    assert_eq!(requests.try_iter().filter(|r| r.starts_with("GET /?m=a%26b+c ")).count(), 2);
}

#[test]
fn a_message_outlasts_failures_and_redirects_that_would_lose_it() {
    let (weir, (url, requests)) =
        (broker_with(&["tea"]), server(&[500, 500, 404, 302, 303, 503, 307]));
    let tool =
        start(&format!("weir webhook t --address {} --post {url}/?key=hush {NO_WAITS}", weir.tcp));
    wait_drained(&weir, "t", "webhook");
    let requests: Vec<_> = requests.try_iter().collect();
    assert!(requests.len() == 8 && requests[7].starts_with("POST /moved"), "{requests:?}");
    assert!(requests.iter().all(|request| request.ends_with("tea")));
    let log = tool.read("stderr");
    assert!(log.matches("WARN").count() == 1 && !log.contains("hush"), "{log}");
}

#[test]
fn a_message_is_dropped_when_the_user_sets_a_limit() {
    let (weir, (url, requests)) = (broker_with(&["tea"]), server(&[500; 9]));
    let flags = format!("--post {url} --consumer-opt max_attempts,2 {NO_WAITS}");
    let _tool = start(&format!("weir webhook t --address {} {flags}", weir.tcp));
    wait_drained(&weir, "t", "webhook");
    assert_eq!(requests.try_iter().count(), 2);
}

#[test]
fn modes_and_sampling_decide_who_gets_what() {
    for (flags, expected) in [("--mode round-robin", 50), ("--mode all", 100), ("--sample 0", 0)] {
        let weir = broker_with(&numbers(100));
        let to = ["a", "b"].map(|topic| format!("--post http://{}/pub?topic={topic}", weir.http));
        let _tool =
            start(&format!("weir webhook t --address {} {} {flags}", weir.tcp, to.join(" ")));
        wait_drained(&weir, "t", "webhook");
        assert_eq!(["a", "b"].map(|topic| take_all(&weir, topic).len()), [expected; 2], "{flags}");
    }
}

#[test]
fn a_failing_destination_hands_over_without_a_requeue() {
    let (weir, (broken, _), (url, requests)) =
        (broker_with(&numbers(20)), server(&[500; 20]), server(&[]));
    let tool =
        start(&format!("weir webhook t --address {} --post {broken} --post {url}", weir.tcp));
    wait_drained(&weir, "t", "webhook");
    assert_eq!(requests.try_iter().count(), 20);
    assert_eq!(weir.channel_stats("t", "webhook")["requeue_count"], 0);
    wait_until("it has said so", || tool.read("stderr").contains(&broken));
}
