//! What an operator can ask of a group, through any of its members.

use std::io;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use crate::peer::{self, Call};
use crate::{Id, Report, Transport};

/// Members are named by address.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub enum Order {
    /// From a node that is empty, to become a learner.
    Join {
        group: Id,
        id: Id,
        address: String,
    },
    /// Makes a learner a voter.
    Add(String),
    Remove(String),
    /// Hands the leadership to this voter, or to any.
    Transfer(Option<String>),
}

#[derive(Debug, Deserialize, Serialize)]
pub(crate) enum Denial {
    /// This node does not lead. It may know which does.
    Elsewhere(Option<String>),
    Later(String),
    Never(String),
}

pub(crate) async fn give(
    transport: &dyn Transport,
    address: &str,
    order: Order,
    patience: Duration,
) -> io::Result<Result<(), Denial>> {
    Ok(peer::within(patience, peer::call(transport, address, &Call::Order(order))).await?.1)
}

pub struct Operator<'a> {
    pub transport: &'a dyn Transport,
    /// Of any member.
    pub address: &'a str,
}

impl Operator<'_> {
    const PATIENCE: Duration = Duration::from_secs(10);
    const PAUSE: Duration = Duration::from_millis(100);

    /// The leader's report, which has every member's lag, or failing that the member's own.
    pub async fn report(&self) -> Result<Report, String> {
        let report = peer::report(self.transport, self.address, Self::PATIENCE).await;
        let report = report.map_err(|why| format!("cannot reach {}: {why}", self.address))?;
        let leader = report.status.as_ref().and_then(|status| status.leader.as_ref());
        Ok(match leader.filter(|_| report.trouble.is_none()) {
            Some(leader) => {
                peer::report(self.transport, leader, Self::PATIENCE).await.unwrap_or(report)
            }
            None => report,
        })
    }

    /// Finds the leader and has it carry out `order`. For up to `patience`, it tries again after
    /// anything that may pass, and tells `waiting` why.
    pub async fn order(
        &self,
        order: Order,
        patience: Duration,
        mut waiting: impl FnMut(&str),
    ) -> Result<(), String> {
        let (deadline, mut leader) = (Instant::now() + patience, None::<String>);
        loop {
            let address = leader.as_deref().unwrap_or(self.address);
            let why = match give(self.transport, address, order.clone(), Self::PATIENCE).await {
                Ok(Ok(())) => return Ok(()),
                Ok(Err(Denial::Never(why))) => return Err(why),
                Ok(Err(Denial::Later(why))) => why,
                Ok(Err(Denial::Elsewhere(Some(elsewhere))))
                    if leader.as_ref() != Some(&elsewhere) && Instant::now() < deadline =>
                {
                    leader = Some(elsewhere);
                    continue;
                }
                Err(why) if leader.is_none() => {
                    return Err(format!("cannot reach {address}: {why}"));
                }
                Ok(Err(Denial::Elsewhere(_))) | Err(_) => {
                    leader = None;
                    "the group has no leader".into()
                }
            };
            if Instant::now() >= deadline {
                return Err(why);
            }
            waiting(&why);
            tokio::time::sleep(Self::PAUSE).await;
        }
    }
}
