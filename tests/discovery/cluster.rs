//! Two lookupds and three nodes, with workers attached.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use tokio::runtime::Runtime;
use tokio_util::sync::CancellationToken;
use weirmq_client::{Discovery, Producer, Worker};

use crate::support::{Weir, wait_until};
use crate::{node_of, wait_listed};

type Seen = Arc<Mutex<BTreeSet<usize>>>;

#[derive(Default)]
struct Load {
    next: AtomicUsize,
    confirmed: Seen,
    is_over: AtomicBool,
}

impl Load {
    /// Publishes numbers in bursts, and notes each one that is confirmed.
    async fn run(self: Arc<Self>, nodes: Discovery) {
        let producer = Producer::new(nodes).unwrap();
        while !self.is_over.load(SeqCst) {
            let mut receipts = Vec::new();
            for _ in 0..20 {
                let n = self.next.fetch_add(1, SeqCst);
                receipts.push((n, producer.submit("events", n.to_string()).await.unwrap()));
            }
            for (n, receipt) in receipts {
                if receipt.await.is_ok() {
                    self.confirmed.lock().unwrap().insert(n);
                }
            }
        }
    }

    fn wait_for_more(&self) {
        let count = || self.confirmed.lock().unwrap().len();
        let enough = count() + 1000;
        wait_until("more is confirmed", || count() >= enough);
    }
}

#[test]
fn every_confirmed_message_is_processed_although_a_lookupd_and_a_node_are_killed() {
    let mut lookupds = [(); 2].map(|()| Weir::lookupd(&[]));
    let channels = ["billing", "mail"];
    for (lookupd, channel) in lookupds.iter().flat_map(|lookupd| channels.map(|c| (lookupd, c))) {
        lookupd.must(&format!("/channel/create?topic=events&channel={channel}"));
    }
    let mut nodes = [(); 3].map(|()| node_of(&lookupds.each_ref()));
    let discovery = Discovery::lookupd(lookupds.iter().map(|lookupd| &lookupd.http));

    let (runtime, load) = (Runtime::new().unwrap(), Arc::<Load>::default());
    let direct = nodes.iter().map(|node| Discovery::from(&node.tcp));
    let publishers =
        direct.chain([discovery.clone()]).map(|to| runtime.spawn(load.clone().run(to)));
    let publishers: Vec<_> = publishers.collect();
    lookupds.iter().for_each(|lookupd| wait_listed(&lookupd.http, "events", &nodes.each_ref()));

    let (seen, stop) = (channels.map(|_| Seen::default()), CancellationToken::new());
    let workers = [0, 0, 1].map(|channel| {
        let worker = Worker::new(channels[channel]).discovery(discovery.clone());
        let worker = worker.state(seen[channel].clone());
        let worker =
            worker.job(|n: usize, cx| async move { Ok(cx.state().lock().unwrap().insert(n)) });
        runtime.spawn(worker.run_until(stop.clone().cancelled_owned()))
    });
    wait_until("every worker is on every node", || {
        let clients =
            |node: &Weir| channels.map(|c| node.channel_stats("events", c)["client_count"].clone());
        nodes.iter().all(|node| clients(node) == [2, 1])
    });

    load.wait_for_more();
    lookupds[0].kill();
    load.wait_for_more();
    nodes[1].kill();
    load.wait_for_more();
    // From here on, only the lookupd that has forgotten everything can lead back to the node.
    lookupds[0].restart();
    lookupds[1].kill();
    nodes[1].restart();
    wait_listed(&lookupds[0].http, "events", &nodes.each_ref());
    wait_until("the node takes messages again", || {
        nodes[1].topic_stats("events")["message_count"].as_u64() > Some(100)
    });

    load.is_over.store(true, SeqCst);
    publishers.into_iter().for_each(|publisher| runtime.block_on(publisher).unwrap());
    let confirmed = load.confirmed.lock().unwrap();
    for (channel, seen) in channels.iter().zip(&seen) {
        wait_until("it is drained", || nodes.iter().all(|n| n.owed("events", channel) == Some(0)));
        assert_eq!(confirmed.difference(&seen.lock().unwrap()).count(), 0, "lost on {channel}");
    }
    stop.cancel();
    workers.into_iter().for_each(|worker| _ = runtime.block_on(worker).unwrap().unwrap());
}
