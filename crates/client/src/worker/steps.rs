//! Ready-made steps. Your own are just as reusable: a step is any function of the right shape.

use std::future::{Ready, ready};

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{Context, Envelope, Failure};

/// For `pre`: takes the payload out of an envelope.
pub async fn payload<T, S>(event: Envelope<T>, _: Context<S>) -> Result<T, Failure> {
    Ok(event.payload)
}

/// For `pre`: reads the whole message again as a `T`. After `matches`, it lets a worker share a
/// topic with events of other shapes. One that matched and does not fit is dead-lettered.
pub async fn parse<T: DeserializeOwned, I, S>(_: I, context: Context<S>) -> Result<T, Failure> {
    super::parse_json(context.body())
}

/// For `matches`: envelopes from this source.
pub fn from_source<T, S>(source: impl Into<String>) -> impl Fn(&Envelope<T>, &Context<S>) -> bool {
    let source = source.into();
    move |event, _| event.source == source
}

/// For `matches`: JSON that has `value` at `pointer`, such as `/payload/kind`.
pub fn field_is<S>(
    pointer: impl Into<String>,
    value: impl Into<Value>,
) -> impl Fn(&Value, &Context<S>) -> bool {
    let (pointer, value) = (pointer.into(), value.into());
    move |event, _| event.pointer(&pointer) == Some(&value)
}

/// For `finish`: publishes the job's result as JSON.
pub fn publish_to<T: Serialize, S>(
    topic: impl Into<String>,
) -> impl Fn(T, Context<S>) -> Ready<Result<(), Failure>> {
    let topic = topic.into();
    move |result, context| ready(context.publish_json(&topic, &result))
}
