//! Handing work to a task that outlasts outages, and waiting for its answer.

use std::hash::{BuildHasher, Hash};

use tokio::sync::{mpsc, oneshot};

use crate::fault::Fault;

/// Tasks that share one kind of work. Equal keys go to the same task, and so keep their order.
pub struct Shards<T>(Vec<mpsc::UnboundedSender<Job<T>>>);

/// No more wait than there are messages in hand.
pub type Jobs<T> = mpsc::UnboundedReceiver<Job<T>>;

pub struct Job<T> {
    pub work: T,
    pub done: oneshot::Sender<Result<(), Fault>>,
}

impl<T> Shards<T> {
    pub fn one<F: Future<Output = ()> + Send + 'static>(task: impl FnOnce(Jobs<T>) -> F) -> Self {
        let (sender, jobs) = mpsc::unbounded_channel();
        tokio::spawn(task(jobs));
        Self(vec![sender])
    }

    pub fn start<F: Future<Output = ()> + Send + 'static>(
        count: usize,
        task: impl Fn(Jobs<T>) -> F,
    ) -> Self {
        Self((0..count).flat_map(|_| Self::one(&task).0).collect())
    }

    /// The work is queued at once, not when the result is first awaited.
    pub fn submit<K: Hash>(
        &self,
        key: K,
        work: T,
    ) -> impl Future<Output = Result<(), Fault>> + use<T, K> {
        let hash = foldhash::quality::FixedState::default().hash_one(key);
        let (done, outcome) = oneshot::channel();
        _ = self.0[hash as usize % self.0.len()].send(Job { work, done });
        async { outcome.await.unwrap_or_else(|_| Err(Fault::stopping())) }
    }
}
