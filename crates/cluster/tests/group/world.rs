//! Each node has a runtime of its own, whose clock moves only when the world steps it. So a node can
//! be frozen or lose power at any await, and twenty seconds pass in a fraction of one.

use std::cell::Cell;
use std::sync::{Arc, Once};
use std::time::Duration;

use futures_util::FutureExt;
use parking_lot::Mutex;
use tokio::runtime::{Builder, Runtime};
use tokio::sync::mpsc;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;
use weirmq_access::{Connection, Peer};
use weirmq_cluster::{Config, Error, Node, Operator, Order, Report, Role, Status};
use weirmq_engine::Settings;
use weirmq_store::Sizes;
use weirmq_store::disk::SimDisk;

use crate::clients::Client;
use crate::history::History;
use crate::net::{self, Host, Net, OUTSIDE, Port, address};
use crate::service;

pub const TICK: Duration = Duration::from_millis(5);
pub const LEASE: Duration = Duration::from_millis(300);

thread_local! {
    /// The wall clock of the node that is being stepped.
    static WALL: Cell<Duration> = const { Cell::new(Duration::ZERO) };
    /// Tokio keeps a task's panic to itself.
    static PANICKED: Cell<bool> = const { Cell::new(false) };
}

pub fn settings() -> Settings {
    Settings { wall_clock: || WALL.get(), ..Settings::new(Sizes::with_unit(32 << 10)) }
}

fn runtime() -> Runtime {
    Builder::new_current_thread().enable_time().start_paused(true).build().unwrap()
}

pub struct Machine {
    pub disk: SimDisk,
    pub wall: Duration,
    pub peers: Vec<Host>,
    pub lease: Duration,
    pub process: Option<Process>,
    /// How its last process ended, if that was of its own accord.
    pub outcome: Option<Result<(), Error>>,
}

pub struct Process {
    pub node: Node,
    pub stop: CancellationToken,
    /// For how long it has been frozen.
    pub frozen: Option<Duration>,
    task: JoinHandle<Result<(), Error>>,
    runtime: Runtime,
}

pub struct World {
    pub net: Net,
    pub machines: Vec<Machine>,
    pub history: Arc<Mutex<History>>,
    /// Runs the clients and the operator.
    pub outside: Runtime,
    pub elapsed: Duration,
}

impl World {
    /// Of `hosts` machines, the first `group` list each other as peers. None is started.
    pub fn new(seed: u64, hosts: usize, group: usize) -> Self {
        static HOOK: Once = Once::new();
        HOOK.call_once(|| {
            let report = std::panic::take_hook();
            std::panic::set_hook(Box::new(move |panic| {
                PANICKED.set(true);
                report(panic);
            }));
        });
        fastrand::seed(seed);
        let machine = |host: Host| Machine {
            disk: SimDisk::new(seed + host as u64),
            wall: Duration::from_secs(1_800_000_000),
            peers: (0..group).chain([host]).collect(),
            lease: LEASE,
            process: None,
            outcome: None,
        };
        let (net, machines) = (Net::new(seed), (0..hosts).map(machine).collect());
        Self { net, machines, history: Arc::default(), outside: runtime(), elapsed: Duration::ZERO }
    }

    pub fn group_of(size: usize) -> Self {
        let mut world = Self::new(1, size + 1, size);
        (0..size).for_each(|host| world.start(host));
        world.until_whole();
        world
    }

    pub fn start(&mut self, host: Host) {
        let machine = &mut self.machines[host];
        assert!(machine.process.is_none());
        let peers = machine.peers.iter().copied().map(address).collect();
        let config = Config { address: address(host), peers, lease: machine.lease };
        let node = Node::new(config, Arc::new(net::From(self.net.clone(), host)));
        let (runtime, stop) = (runtime(), CancellationToken::new());
        let (listener, mut incoming) = mpsc::unbounded_channel();
        self.net.0.lock().listening.insert(host, listener);
        let (accepting, running, stopping) = (node.clone(), node.clone(), stop.clone());
        runtime.spawn(async move {
            while let Some((port, stream)) = incoming.recv().await {
                let connection = Connection { stream, peer: Peer(None), is_relayed: false };
                let node = accepting.clone();
                tokio::spawn(async move {
                    match port {
                        Port::Peers => node.answer(connection).await,
                        Port::Clients => _ = node.admit("door", connection).await,
                    }
                });
            }
        });
        let disk = Arc::new(machine.disk.clone());
        let task = runtime.spawn(async move {
            running.run(disk, settings(), &|tenure| service::serve(tenure).boxed(), &stopping).await
        });
        (machine.process, machine.outcome) =
            (Some(Process { node, stop, frozen: None, task, runtime }), None);
    }

    pub fn kill(&mut self, host: Host) {
        self.machines[host].process = None;
        self.machines[host].disk.restart();
    }

    pub fn cut_power(&mut self, host: Host) {
        self.net.silence(host);
        self.kill(host);
        self.machines[host].disk.cut_power();
    }

    pub fn stop(&mut self, host: Host) {
        self.machines[host].process.as_ref().unwrap().stop.cancel();
        self.until("a clean stop", |world| world.machines[host].process.is_none());
    }

    pub fn wipe(&mut self, host: Host) {
        self.kill(host);
        self.machines[host].disk = SimDisk::new(self.elapsed.as_millis() as u64);
    }

    pub fn tick(&mut self) {
        self.elapsed += TICK;
        self.net.tick();
        for machine in &mut self.machines {
            machine.wall += TICK;
            let Some(process) = &mut machine.process else { continue };
            if let Some(frozen) = &mut process.frozen {
                *frozen += TICK;
                continue;
            }
            WALL.set(machine.wall);
            process.runtime.block_on(async { tokio::time::sleep(TICK).await });
            if let Some(outcome) = (&mut process.task).now_or_never() {
                (machine.process, machine.outcome) = (None, Some(outcome.unwrap()));
            }
        }
        self.outside.block_on(async { tokio::time::sleep(TICK).await });
        assert!(!PANICKED.take(), "a task has panicked");
    }

    pub fn freeze(&mut self, host: Host) {
        self.machines[host].process.iter_mut().for_each(|it| _ = it.frozen.get_or_insert_default());
    }

    pub fn thaw(&mut self, host: Host) {
        if let Some(process) = &mut self.machines[host].process
            && let Some(frozen) = process.frozen.take()
        {
            WALL.set(self.machines[host].wall);
            let process = self.machines[host].process.as_ref().unwrap();
            process.runtime.block_on(tokio::time::advance(frozen));
        }
    }

    pub fn pass(&mut self, time: Duration) {
        (0..time.as_millis() / TICK.as_millis()).for_each(|_| self.tick());
    }

    pub fn until(&mut self, what: &str, mut is_so: impl FnMut(&Self) -> bool) {
        let deadline = self.elapsed + Duration::from_secs(60);
        while !is_so(self) {
            assert!(self.elapsed < deadline, "waited in vain for {what}:\n{}", self.describe());
            self.pass(2 * TICK);
        }
    }

    /// Runs `work` outside the group, to its end.
    pub fn wait<T: Send + 'static>(&mut self, work: impl Future<Output = T> + Send + 'static) -> T {
        let task = self.outside.spawn(work);
        self.until("a client", |_| task.is_finished());
        task.now_or_never().unwrap().unwrap()
    }

    pub fn report(&self, host: Host) -> Option<Report> {
        let process = self.machines[host].process.as_ref()?;
        let _its_clock = process.runtime.enter();
        Some(process.node.report())
    }

    pub fn describe(&self) -> String {
        let line = |host: Host| {
            format!("{host}: {:?} {:?}\n", self.report(host), self.machines[host].outcome)
        };
        (0..self.machines.len()).map(line).collect()
    }

    /// The node that is serving as leader, of those that are awake.
    pub fn leader(&self) -> Option<(Host, Status)> {
        let is_awake = |host: &Host| {
            self.machines[*host].process.as_ref().is_some_and(|it| it.frozen.is_none())
        };
        let mut awake = (0..self.machines.len()).filter(is_awake);
        awake.find_map(|host| Some((host, self.report(host)?.of_leader()?.clone())))
    }

    /// Whether every member is heard, close behind, and alone at its address.
    pub fn is_whole(&self) -> bool {
        self.leader().is_some_and(|(_, status)| {
            let mut running = (0..self.machines.len()).filter_map(|host| self.report(host));
            let is_listed = |report: Report| {
                let mut there = status.members.iter().filter(|m| m.address == report.address);
                report.trouble.is_none() && there.all(|member| Some(member.id) == report.id)
            };
            running.all(is_listed)
                && status.members.iter().all(|m| m.reachable == Some(true) && m.lag < Some(10))
        })
    }

    pub fn until_whole(&mut self) -> Host {
        self.until("the group to be whole", Self::is_whole);
        self.leader().unwrap().0
    }

    pub fn voters(&self) -> Vec<Host> {
        let (_, status) = self.leader().unwrap();
        let votes = |host: &Host| {
            status.members.iter().any(|m| m.address == address(*host) && m.role != Role::Learner)
        };
        (0..self.machines.len()).filter(votes).collect()
    }

    pub fn order(
        &self,
        through: Host,
        order: Order,
    ) -> impl Future<Output = Result<(), String>> + use<> {
        let transport = net::From(self.net.clone(), OUTSIDE);
        async move {
            let operator = Operator { transport: &transport, address: &address(through) };
            operator.order(order, Duration::from_secs(10), |_| {}).await
        }
    }

    pub fn client(&self, host: Host) -> Client {
        Client::connect(&self.net, host, &self.history).unwrap()
    }

    /// Says how many were confirmed before the first that was not.
    pub fn publish(&mut self, through: Host, count: usize) -> usize {
        let mut client = self.client(through);
        self.wait(async move {
            let mut confirmed = 0;
            while confirmed < count && client.publish().await.is_some() {
                confirmed += 1;
            }
            confirmed
        })
    }

    /// Has each voter in turn lead, and show that it has the whole stream and owes no message.
    pub fn check_every_copy(&mut self) {
        self.until_whole();
        for host in self.voters() {
            // A node that finds damage meanwhile drops its clients.
            let shown = (0..5).any(|_| {
                self.until_whole();
                let (order, mut client) =
                    (self.order(host, Order::Transfer(Some(address(host)))), self.client(host));
                let history = self.history.clone();
                let show = async move {
                    order.await.ok()?;
                    while client.consume().await? > 0 {}
                    let mut offset = 0;
                    while let count @ 1.. = client.read(offset).await? {
                        offset += count;
                    }
                    assert_eq!(offset, history.lock().stream.len(), "the stream has shrunk");
                    Some(())
                };
                let has_shown = self.wait(show).is_some();
                self.pass(LEASE);
                has_shown && self.leader().is_some_and(|(leader, _)| leader == host)
            });
            assert!(shown, "node {host} cannot show its data:\n{}", self.describe());
        }
        self.history.lock().check_nothing_is_lost();
    }
}
