//! Random faults under load. A seed fixes the faults, the network's delays and what each disk loses.
//! It does not fix openraft's election timeouts, so a failure may take a few runs to come again.
//!
//! `WEIR_SEEDS=0..1000 cargo test --release -p weirmq-cluster faults` runs more seeds.

use std::time::Duration;

use tokio::task::JoinHandle;
use weirmq_cluster::{Error, Order};

use crate::clients::{Client, Habit};
use crate::net::{Host, address};
use crate::world::World;

#[derive(Debug)]
enum Fault {
    Isolate,
    Deafen,
    Mute,
    CutOneWay(Host),
    /// A bit for each node's side.
    Partition(u8),
    Delay(u64),
    Kill,
    CutPower,
    /// The power goes in the middle of the disk's work, after this many steps.
    StopDisk(u64),
    CutAllPower,
    Freeze,
    JumpClock(u64),
    Stop,
    Order(Order),
    Wipe,
    FlipBit,
    Revive(Host),
    Heal,
}

struct Run {
    world: World,
    rng: fastrand::Rng,
    /// Damage can lie unnoticed, so a run has one flipped bit or any number of wipes, not both.
    may_flip: bool,
    may_wipe: bool,
    loses_data: bool,
    orders: Vec<JoinHandle<Result<(), String>>>,
    log: Vec<String>,
}

impl Run {
    fn hosts(&self) -> std::ops::Range<Host> {
        0..self.world.machines.len()
    }

    /// Half the time, the leader.
    fn victim(&mut self) -> Host {
        let leader = self.world.leader().filter(|_| self.rng.bool());
        leader.map_or_else(|| self.rng.usize(0..self.world.machines.len()), |(host, _)| host)
    }

    fn is_up(&self, host: Host) -> bool {
        self.world.machines[host].process.as_ref().is_some_and(|it| it.frozen.is_none())
    }

    /// Starts a node that is down, as its supervisor would.
    fn revive(&mut self, host: Host) {
        let machine = &mut self.world.machines[host];
        match machine.outcome.take() {
            _ if machine.process.is_some() => return self.world.thaw(host),
            None | Some(Ok(())) => {}
            Some(Err(Error::Removed)) => self.world.wipe(host),
            Some(Err(error)) if error.to_string().contains("disk has stopped") => {
                self.world.cut_power(host)
            }
            Some(Err(error)) => panic!("node {host} has failed: {error}"),
        }
        self.world.machines[host].disk.restart();
        self.world.start(host);
    }

    fn heal(&mut self) {
        let mut links = self.world.net.0.lock();
        (links.cut, links.delay) = ([].into(), 0);
        drop(links);
        self.hosts().for_each(|host| self.revive(host));
    }

    /// Leaves no fault armed, and every node up.
    fn make_whole(&mut self) {
        for _ in 0..600 {
            self.heal();
            if self.world.is_whole() {
                // A disk that was set to stop may have done so, and its node not yet ended.
                for host in self.hosts() {
                    if self.world.machines[host].disk.stopped_at().is_some() {
                        self.world.cut_power(host);
                    }
                    self.world.machines[host].disk.restart();
                }
                self.world.pass(Duration::from_millis(100));
                if self.hosts().all(|host| self.is_up(host)) && self.world.is_whole() {
                    return;
                }
            }
            self.world.pass(Duration::from_millis(100));
        }
        panic!("the group does not recover:\n{}", self.world.describe());
    }

    fn flip_a_bit(&mut self, host: Host) -> String {
        // Only a seal tells damage at the journal's very end from a torn write.
        let is_stopped = self.rng.bool();
        if is_stopped {
            self.world.stop(host);
        }
        let disk = &self.world.machines[host].disk;
        let mut files = disk.files();
        files.retain(|name, bytes| !bytes.is_empty() && (is_stopped || name.contains("segment")));
        let Some((name, bytes)) = self.rng.choice(&files) else { return "nothing".into() };
        let written: Vec<_> = (0..bytes.len()).filter(|&at| bytes[at] != 0).collect();
        let (at, bit) = (self.rng.choice(written).unwrap_or(0), 1 << self.rng.u8(..8));
        disk.tamper(name, |bytes| bytes[at] ^= bit);
        format!("{name} at {at}")
    }

    fn choose(&mut self) -> Fault {
        let other = self.rng.usize(self.hosts());
        // A group of two could not survive the loss of a disk.
        let may_shrink =
            !self.loses_data && self.world.leader().is_some() && self.world.voters().len() > 3;
        match self.rng.u8(..26) {
            0 => Fault::Isolate,
            1 => Fault::Deafen,
            2 => Fault::Mute,
            3 => Fault::CutOneWay(other),
            4 => Fault::Partition(self.rng.u8(..)),
            5 => Fault::Delay(self.rng.u64(..25)),
            6 => Fault::Kill,
            7 => Fault::CutPower,
            8 | 9 => Fault::StopDisk(self.rng.u64(..40)),
            10 => Fault::CutAllPower,
            11 | 12 => Fault::Freeze,
            13 => Fault::JumpClock(self.rng.u64(..200_000)),
            14 => Fault::Stop,
            15 => Fault::Order(Order::Transfer(None)),
            16 | 17 if may_shrink && self.rng.bool() => Fault::Order(Order::Remove(address(other))),
            16 | 17 => Fault::Order(Order::Add(address(other))),
            18 if self.may_wipe => Fault::Wipe,
            18 | 19 if std::mem::take(&mut self.may_flip) => Fault::FlipBit,
            19..22 => Fault::Revive(other),
            _ => Fault::Heal,
        }
    }

    fn cut(&self, is_cut: impl Fn(Host, Host) -> bool) {
        let links = self.hosts().flat_map(|from| self.hosts().map(move |to| (from, to)));
        self.world.net.0.lock().cut.extend(links.filter(|&(from, to)| is_cut(from, to)));
    }

    fn strike(&mut self) {
        let host = self.victim();
        let has_ended = self.world.machines[host].outcome.is_some();
        let fault = if has_ended { Fault::Revive(host) } else { self.choose() };
        self.log.push(format!("{:?} node {host}: {fault:?}", self.world.elapsed));
        let machine = &mut self.world.machines[host];
        match fault {
            Fault::Isolate => self.cut(|from, to| from == host || to == host),
            Fault::Deafen => self.cut(|_, to| to == host),
            Fault::Mute => self.cut(|from, _| from == host),
            Fault::CutOneWay(other) => self.cut(|from, to| (from, to) == (host, other)),
            Fault::Partition(sides) => self.cut(|from, to| (sides >> from ^ sides >> to) & 1 == 1),
            Fault::Delay(ticks) => self.world.net.0.lock().delay = ticks,
            Fault::Kill => self.world.kill(host),
            Fault::CutPower => self.world.cut_power(host),
            Fault::StopDisk(steps) => machine.disk.stop_after(steps),
            Fault::CutAllPower => {
                self.hosts().for_each(|host| self.world.cut_power(host));
                self.heal();
            }
            Fault::Freeze => self.world.freeze(host),
            Fault::JumpClock(seconds) => {
                machine.wall += Duration::from_secs(seconds);
                machine.wall -= Duration::from_secs(100_000);
            }
            Fault::Stop => machine.process.iter().for_each(|process| process.stop.cancel()),
            Fault::Order(order) => {
                self.orders.push(self.world.outside.spawn(self.world.order(host, order)))
            }
            Fault::Wipe => {
                self.make_whole();
                self.world.wipe(host);
                self.world.start(host);
            }
            Fault::FlipBit => {
                self.make_whole();
                let flipped = self.flip_a_bit(host);
                self.log.push(flipped);
            }
            Fault::Revive(host) => self.revive(host),
            Fault::Heal => self.heal(),
        }
    }
}

impl Drop for Run {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{}", self.log.join("\n"));
        }
    }
}

/// Returns how many messages were confirmed.
fn run(seed: u64) -> usize {
    let mut rng = fastrand::Rng::with_seed(seed);
    // Those beyond the group join it as learners.
    let (hosts, group) = [(3, 3), (3, 3), (4, 3), (5, 3), (5, 5)][rng.usize(..5)];
    let (world, loss) = (World::new(seed, hosts, group), rng.u8(..3));
    let log = vec![format!("seed {seed}: {hosts} nodes, {group} voters")];
    let mut run = Run {
        world,
        rng,
        may_flip: loss == 0,
        may_wipe: loss == 1,
        loses_data: loss < 2,
        orders: Vec::new(),
        log,
    };
    run.heal();

    use Habit::{Consume, Publish, Read};
    let clients = [Publish, Publish, Publish, Consume, Consume, Consume, Read].map(|habit| {
        let (net, history) = (run.world.net.clone(), run.world.history.clone());
        run.world.outside.spawn(Client::keep_at(habit, net, hosts, history, run.rng.u64(..)))
    });
    for _ in 0..30 {
        run.world.pass(Duration::from_millis(run.rng.u64(..700)));
        run.strike();
    }
    run.make_whole();
    clients.iter().for_each(|client| client.abort());
    // Leases that are held over dead connections end, and so do orders.
    run.world.pass(Duration::from_secs(3));
    run.world.until("the orders", |_| run.orders.iter().all(JoinHandle::is_finished));
    run.make_whole();
    let leader = run.world.until_whole();
    run.world.publish(leader, 1);
    run.world.check_every_copy();
    run.world.history.lock().confirmed.len()
}

#[test]
fn no_fault_loses_invents_reorders_or_revives_a_message() {
    let seeds = std::env::var("WEIR_SEEDS").unwrap_or("0..12".into());
    let (start, end) = seeds.split_once("..").unwrap();
    let seeds = start.parse().unwrap()..end.parse::<u64>().unwrap();
    let confirmed: usize = seeds.clone().map(run).sum();
    eprintln!("{confirmed} messages were confirmed");
    assert!(confirmed > 20 * seeds.count(), "the faults left too little to check");
}
