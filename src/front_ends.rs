//! What the admin port needs of the protocols, none of which it may depend on.

use weirmq_admin::Declared;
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
