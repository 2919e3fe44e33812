//! Faults on real processes, under clients whose histories are checked.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, BufReader, Read, Write};
use std::net::TcpStream;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;
use std::time::Duration;

use rustix::process::Signal;

use crate::group::Group;
use crate::support::{sized, wait_until};

/// A publisher and a consumer that go to any node, and to another after any error.
#[derive(Default)]
struct Traffic {
    sent: AtomicU64,
    confirmed: Mutex<BTreeSet<u64>>,
    received: Mutex<BTreeSet<u64>>,
    stop_publishing: AtomicBool,
    stop_consuming: AtomicBool,
}

fn body(number: u64) -> String {
    format!("{number:0300}")
}

/// The frame's type and data.
fn frame(stream: &mut impl Read) -> io::Result<(u8, Vec<u8>)> {
    let mut head = [0; 8];
    stream.read_exact(&mut head)?;
    let mut data = vec![0; u32::from_be_bytes(head[..4].try_into().unwrap()) as usize - 4];
    stream.read_exact(&mut data)?;
    Ok((head[7], data))
}

impl Traffic {
    fn publish(&self, stream: &mut BufReader<TcpStream>) -> io::Result<()> {
        while !self.stop_publishing.load(Relaxed) {
            let number = self.sent.fetch_add(1, Relaxed);
            stream.get_mut().write_all(&[b"PUB jobs\n", &sized(body(number))[..]].concat())?;
            if frame(stream)? != (0, b"OK".into()) {
                break;
            }
            self.confirmed.lock().unwrap().insert(number);
            std::thread::sleep(Duration::from_millis(2));
        }
        Ok(())
    }

    fn consume(&self, stream: &mut BufReader<TcpStream>) -> io::Result<()> {
        stream.get_mut().write_all(b"SUB jobs work\nRDY 50\n")?;
        while !self.stop_consuming.load(Relaxed) {
            if let (2, message) = frame(stream)? {
                let text = str::from_utf8(&message[26..]).unwrap();
                let number = text.parse().unwrap();
                assert!(
                    text == body(number) && number < self.sent.load(Relaxed),
                    "invented: {text}"
                );
                self.received.lock().unwrap().insert(number);
                stream.get_mut().write_all(&[b"FIN ", &message[10..26], b"\n"].concat())?;
            }
        }
        Ok(())
    }
}

struct Load(Arc<Traffic>, Vec<JoinHandle<()>>);

impl Load {
    fn on(group: &Group) -> Self {
        let traffic = Arc::<Traffic>::default();
        let threads = [Traffic::publish, Traffic::consume].map(|work| {
            let (traffic, hosts) = (traffic.clone(), group.hosts[..3].to_vec());
            std::thread::spawn(move || {
                while !traffic.stop_consuming.load(Relaxed) {
                    _ = TcpStream::connect((&*hosts[fastrand::usize(..3)], 4150)).and_then(
                        |mut stream| {
                            stream.set_read_timeout(Some(Duration::from_secs(1)))?;
                            stream.write_all(b"  V2")?;
                            work(&traffic, &mut BufReader::new(stream))
                        },
                    );
                    std::thread::sleep(Duration::from_millis(20));
                }
            })
        });
        let load = Self(traffic, threads.into());
        load.moves_on();
        load
    }

    #[track_caller]
    fn moves_on(&self) {
        for set in [&self.0.confirmed, &self.0.received] {
            let before = set.lock().unwrap().len();
            wait_until("messages flow", || set.lock().unwrap().len() > before + 30);
        }
    }

    #[track_caller]
    fn has_lost_nothing(mut self) {
        self.moves_on();
        self.0.stop_publishing.store(true, Relaxed);
        wait_until("every confirmed message has come", || {
            self.0.confirmed.lock().unwrap().is_subset(&self.0.received.lock().unwrap())
        });
        self.0.stop_consuming.store(true, Relaxed);
        self.1.drain(..).for_each(|thread| thread.join().unwrap());
    }
}

impl Drop for Load {
    fn drop(&mut self) {
        self.0.stop_publishing.store(true, Relaxed);
        self.0.stop_consuming.store(true, Relaxed);
    }
}

/// Publishes enough that it leaves the journal for a segment, on a channel that nobody reads.
fn store_a_backlog(group: &Group) -> Vec<String> {
    let bodies: Vec<_> = (0..45).map(|number| format!("{number:8}").repeat(100_000)).collect();
    let mut publisher = group.connect(group.until_whole());
    bodies.iter().for_each(|body| _ = publisher.send_with("PUB backlog", body).ok());
    wait_until("every node has a segment", || (0..3).all(|node| segment(group, node).is_some()));
    bodies
}

fn segment(group: &Group, node: usize) -> Option<std::path::PathBuf> {
    let mut files = fs::read_dir(group.data_path(node)).unwrap().map(|file| file.unwrap().path());
    files.find(|path| {
        path.to_string_lossy().contains("weir.segment")
            && path.metadata().is_ok_and(|it| it.len() > 30 << 20)
    })
}

#[track_caller]
fn serves_the_backlog(group: &Group, node: usize, bodies: &[String]) {
    group.until_whole();
    assert!(group.cluster(node, &["transfer", &group.hosts[node]]).status.success());
    let mut got = group.connect(node).subscribe("backlog", "reader", 50).consume(bodies.len());
    got.sort();
    assert!(got == bodies);
}

#[test]
fn killing_the_leader_or_every_node_loses_nothing() {
    let mut group = Group::start();
    let load = Load::on(&group);
    for _ in 0..2 {
        let leader = group.until_whole();
        group.kill(leader);
        load.moves_on();
        group.start_node(leader);
    }
    (0..3).for_each(|node| group.signal(node, Signal::KILL));
    (0..3).for_each(|node| group.start_node(node));
    load.has_lost_nothing();
}

#[test]
fn a_frozen_leader_is_replaced_and_delivers_nothing_when_it_wakes() {
    let group = Group::start();
    let (load, leader) = (Load::on(&group), group.until_whole());
    group.connect(leader).send_with("PUB stale", "tea").ok();
    let mut stale = group.connect(leader).subscribe("stale", "reader", 0);
    group.signal(leader, Signal::STOP);
    load.moves_on();
    stale.send("RDY 1\n");
    group.signal(leader, Signal::CONT);
    let mut rest = Vec::new();
    _ = stale.0.read_to_end(&mut rest);
    assert_eq!(rest, b"");
    group.until_whole();
    load.has_lost_nothing();
}

#[test]
fn a_rolling_restart_loses_nothing() {
    let mut group = Group::start();
    let load = Load::on(&group);
    for _ in 0..3 {
        let leader = group.until_whole();
        group.stop(leader);
        group.start_node(leader);
        load.moves_on();
    }
    load.has_lost_nothing();
}

#[test]
fn a_wiped_node_is_rebuilt_under_a_new_id() {
    let mut group = Group::start();
    let bodies = store_a_backlog(&group);
    let (load, node) = (Load::on(&group), group.until_whole());
    let old = group.id(node);
    group.kill(node);
    fs::remove_dir_all(group.data_path(node)).unwrap();
    group.start_node(node);
    load.has_lost_nothing();
    serves_the_backlog(&group, node, &bodies);
    assert_ne!(group.id(node), old);
}

#[test]
fn a_flipped_bit_has_the_node_rebuilt_whether_it_is_found_at_the_start_or_while_leading() {
    for while_leading in [false, true] {
        let mut group = Group::start();
        let bodies = store_a_backlog(&group);
        let node = group.until_whole();
        let old = group.id(node);
        let file = File::options().write(true).open(segment(&group, node).unwrap()).unwrap();
        // Bodies are digits and spaces.
        std::os::unix::fs::FileExt::write_at(&file, b"!", 1 << 20).unwrap();
        let _finder = while_leading.then(|| group.connect(node).subscribe("backlog", "reader", 50));
        if !while_leading {
            group.start_node(node);
        }
        wait_until("the damage is gone", || group.log(node).contains("has been rebuilt"));
        assert!(group.log(node).contains("is damaged at offset"));
        serves_the_backlog(&group, node, &bodies);
        assert_ne!(group.id(node), old);
    }
}
