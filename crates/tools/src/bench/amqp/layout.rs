//! The exchange, queues and bindings of one run, and the keys that it publishes with.

use crate::bench::shape::{AmqpLoad, Shape};

const TOPIC_BINDINGS: usize = 1000;
/// A power of two, so that a sequence number picks its route with a mask.
const TOPIC_KEYS: usize = 8192;

pub struct Layout {
    /// Nobody else's. The exchange has this name, and the queues start with it.
    pub name: String,
    /// `None` for the default exchange.
    pub exchange_type: Option<&'static str>,
    pub queues: Vec<String>,
    pub bindings: Vec<Route>,
    /// Messages take these in turn. Their number is a power of two.
    pub routes: Vec<Route>,
}

pub struct Route {
    pub key: String,
    pub queue: usize,
}

impl Layout {
    pub fn new(shape: Shape, load: &AmqpLoad) -> Self {
        let name = format!("weir-bench-{:016x}", fastrand::u64(..));
        let queues: Vec<_> = (0..load.queues).map(|n| format!("{name}-{n}")).collect();
        let by_name = |queue: usize| Route { key: queues[queue].clone(), queue };
        let each_by_name = || (0..queues.len()).map(by_name).collect();
        let (exchange_type, bindings, routes) = match shape {
            Shape::AmqpTopic => {
                let mut random = fastrand::Rng::with_seed(1);
                let route = |n: usize, key| Route { key, queue: n % queues.len() };
                let bindings = (0..TOPIC_BINDINGS).map(|n| route(n, pattern_and_key(n, 0).0));
                let routes = (0..TOPIC_KEYS).map(|variant| {
                    let n = random.usize(..TOPIC_BINDINGS);
                    route(n, pattern_and_key(n, variant).1)
                });
                (Some("topic"), bindings.collect(), routes.collect())
            }
            Shape::AmqpFanout => {
                (Some("fanout"), each_by_name(), vec![Route { key: String::new(), queue: 0 }])
            }
            Shape::AmqpTopology => (Some("direct"), each_by_name(), Vec::new()),
            _ => (None, Vec::new(), vec![by_name(0)]),
        };
        Self { name, exchange_type, queues, bindings, routes }
    }

    pub fn exchange(&self) -> &str {
        self.exchange_type.map_or("", |_| &self.name)
    }
}

/// The entry for this message, in a table with one for each route.
#[inline]
pub fn for_message<T>(table: &[T], sequence: u64) -> &T {
    &table[sequence as usize & (table.len() - 1)]
}

/// The pattern of binding `n`, and a key that matches no other.
fn pattern_and_key(n: usize, variant: usize) -> (String, String) {
    match n / 10 % 5 {
        0 => (format!("users.*.act{n}"), format!("users.u{variant}.act{n}")),
        1 => (format!("logs.app{n}.#"), format!("logs.app{n}.host{variant}.warn")),
        _ => {
            let key = format!("orders.zone{}.shop{n}", n / 100);
            (key.clone(), key)
        }
    }
}
