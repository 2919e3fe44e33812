//! What the admin port needs of the protocols, none of which it may depend on.

use http::Method;
use weirmq_access::Pass;
use weirmq_admin::{Declared, Listed, NsqReply};
use weirmq_engine::{Engine, Now, SubjectStats, TopicId};
use weirmq_wire::amqp::Table;

pub struct FrontEnds(pub weirmq_kubemq::Inside);

impl weirmq_admin::FrontEnds for FrontEnds {
    fn subjects(&self) -> Vec<SubjectStats> {
        self.0.subjects()
    }

    fn check_store(&self, name: &str) -> Result<(), String> {
        self.0.check_store(name)
    }

    fn store(&self, name: &str, engine: &mut Engine, now: Now) -> TopicId {
        self.0.store(name, engine, now)
    }

    fn declare(&self, flags: [bool; 2], arguments: Table<'_>) -> Result<Declared, String> {
        let (stored, rules, retention) = weirmq_amqp::declare(flags, arguments)?;
        Ok(Declared { stored, rules, retention })
    }

    fn declaration(&self, stored: &[u8]) -> Option<([bool; 2], Vec<u8>)> {
        weirmq_amqp::declaration(stored)
    }
}

pub struct Nsq(pub weirmq_nsq::Inside);

impl weirmq_admin::NsqNode for Nsq {
    fn answer<'a>(&'a self, pass: &'a Pass, method: Method, target: &'a str) -> NsqReply<'a> {
        Box::pin(self.0.answer(pass, method, target))
    }

    fn nodes(&self) -> Vec<Listed> {
        let listed = |node: weirmq_nsq::Identity| Listed {
            address: format!("{}:{}", node.broadcast_address, node.http_port),
            hostname: node.hostname,
            tcp_port: node.tcp_port,
            version: node.version,
        };
        self.0.nodes().into_iter().map(listed).collect()
    }
}
