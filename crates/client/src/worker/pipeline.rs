//! Steps joined into one type, so that running them boxes and allocates nothing.

use bytes::Bytes;

use super::{Context, Failure};

/// The steps so far, from a message's body to an `Output`. [`Worker`](super::Worker)'s methods
/// build these; name the trait to write a function that adds steps to any worker.
pub trait Pipeline<S>: Send + Sync + 'static {
    type Output: Send;

    /// `None` if the message did not match.
    fn run(
        &self,
        context: &Context<S>,
    ) -> impl Future<Output = Result<Option<Self::Output>, Failure>> + Send;
}

/// The start of every pipeline: reads the body as a `T`.
pub struct Parse<T>(pub(super) fn(&Bytes) -> Result<T, Failure>);

impl<S: Send + Sync, T: Send + 'static> Pipeline<S> for Parse<T> {
    type Output = T;

    async fn run(&self, context: &Context<S>) -> Result<Option<T>, Failure> {
        self.0(context.body()).map(Some)
    }
}

/// A pipeline, then a `pre`, `job` or `finish` step.
pub struct Then<P, F>(pub(super) P, pub(super) F);

impl<S, P, F, Step, T> Pipeline<S> for Then<P, F>
where
    S: Send + Sync,
    P: Pipeline<S>,
    F: Fn(P::Output, Context<S>) -> Step + Send + Sync + 'static,
    Step: Future<Output = Result<T, Failure>> + Send,
    T: Send,
{
    type Output = T;

    async fn run(&self, context: &Context<S>) -> Result<Option<T>, Failure> {
        let Some(input) = self.0.run(context).await? else { return Ok(None) };
        self.1(input, context.clone()).await.map(Some)
    }
}

/// A pipeline, then a `matches` step.
pub struct Filter<P, F>(pub(super) P, pub(super) F);

impl<S, P, F> Pipeline<S> for Filter<P, F>
where
    S: Send + Sync,
    P: Pipeline<S>,
    F: Fn(&P::Output, &Context<S>) -> bool + Send + Sync + 'static,
{
    type Output = P::Output;

    async fn run(&self, context: &Context<S>) -> Result<Option<P::Output>, Failure> {
        Ok(self.0.run(context).await?.filter(|input| self.1(input, context)))
    }
}
