//! From a call's path to what answers it.

use std::sync::Arc;

use hyper::Request;
use hyper::body::Incoming;
use tonic::Status;
use tonic::codegen::Service;
use tonic_health::ServingStatus;
use tonic_health::pb::health_server::HealthServer;
use tonic_health::server::{HealthReporter, HealthService};
use tonic_reflection::server::Builder;
use weirmq_wire::kubemq::{DESCRIPTORS, Empty, PingResult, SERVICE};

use crate::grpc::{Call, Response, frame};
use crate::node::Node;
use crate::view::Visitor;
use crate::{events, queues, requests};

/// What clients are told. The Python and Go SDKs both accept it without a warning.
const VERSION: &str = "2.5.0";

pub(crate) async fn answer(visitor: Arc<Visitor>, request: Request<Incoming>) -> Response {
    dispatch(&visitor, request).await.unwrap_or_else(Status::into_http)
}

async fn dispatch(visitor: &Visitor, request: Request<Incoming>) -> Result<Response, Status> {
    let uri = request.uri().clone();
    let (service, method) = uri.path().trim_start_matches('/').split_once('/').unwrap_or_default();
    let is_open = service == "grpc.health.v1.Health" || (service, method) == (SERVICE, "Ping");
    let view = if is_open { None } else { Some(visitor.view(request.headers()).await?) };
    let node = &visitor.node;
    if service != SERVICE {
        return Box::pin(standard(service, &node.health, request)).await;
    }
    if request.headers().get("grpc-encoding").is_some_and(|encoding| encoding != "identity") {
        return Err(Status::unimplemented("compressed calls are not accepted"));
    }

    let max_message_size = node.options.kubemq_max_message_size.as_u64() as usize;
    let (stopping, broker) = (node.stopping.clone(), node.broker.clone());
    let call = Call { request, max_message_size, stopping, broker };
    let Some(node) = view else {
        return call.unary(|Empty {}| async { Ok(frame(&ping(node))) }).await;
    };
    match method {
        "SendEvent" => call.unary(|event| events::send_one(&node, event)).await,
        "SendEventsStream" => Ok(call.conversation(|from, to| events::send_many(node, from, to))),
        "SubscribeToEvents" => call.subscription(|asked| events::subscribe(node, asked)).await,
        "SendRequest" => call.unary(|request| requests::send(&node, request)).await,
        "SendResponse" => call.unary(|response| async { requests::respond(&node, response) }).await,
        "SubscribeToRequests" => {
            call.subscription(|asked| async { requests::subscribe(&node, asked) }).await
        }
        "SendQueueMessage" => call.unary(|message| queues::send_one(&node, message)).await,
        "SendQueueMessagesBatch" => call.unary(|batch| queues::send_batch(&node, batch)).await,
        "QueuesUpstream" => Ok(call.conversation(|from, to| queues::upstream(node, from, to))),
        "ReceiveQueueMessages" => call.unary(|asked| Box::pin(queues::receive(&node, asked))).await,
        "AckAllQueueMessages" => call.unary(|asked| Box::pin(queues::ack_all(&node, asked))).await,
        "StreamQueueMessage" => Ok(call.conversation(|from, to| queues::transact(node, from, to))),
        "QueuesDownstream" => Ok(call.conversation(|from, to| queues::downstream(node, from, to))),
        "QueuesInfo" => call.unary(|asked| async { Ok(queues::info(&node, asked)) }).await,
        _ => Err(Status::unimplemented(format!("{SERVICE} has no such method"))),
    }
}

fn ping(node: &Node) -> PingResult {
    PingResult {
        host: node.hostname.clone(),
        version: VERSION.into(),
        server_start_time: node.started.wall.as_secs() as i64,
        server_up_time_seconds: (node.broker.now().steady - node.started.steady).as_secs() as i64,
    }
}

/// The services that every gRPC server has: health and reflection.
async fn standard(
    service: &str,
    health: &HealthReporter,
    request: Request<Incoming>,
) -> Result<Response, Status> {
    let reflection = || {
        let sets = [DESCRIPTORS, tonic_health::pb::FILE_DESCRIPTOR_SET];
        sets.into_iter().fold(Builder::configure(), Builder::register_encoded_file_descriptor_set)
    };
    let broken = |why: tonic_reflection::server::Error| Status::internal(why.to_string());
    let Ok(response) = match service {
        "grpc.health.v1.Health" => {
            HealthServer::new(HealthService::from_health_reporter(health.clone())).call(request)
        }
        "grpc.reflection.v1.ServerReflection" => {
            reflection().build_v1().map_err(broken)?.call(request)
        }
        "grpc.reflection.v1alpha.ServerReflection" => {
            reflection().build_v1alpha().map_err(broken)?.call(request)
        }
        _ => return Err(Status::unimplemented("there is no such service")),
    }
    .await;
    Ok(response)
}

/// Keeps the health service in step with the broker.
pub(crate) async fn report_health(node: &Node) {
    let mut reported = None;
    loop {
        let status = if node.broker.health().is_ok() {
            ServingStatus::Serving
        } else {
            ServingStatus::NotServing
        };
        if reported.replace(status) != Some(status) {
            for service in ["", SERVICE] {
                node.health.set_service_status(service, status).await;
            }
        }
        tokio::time::sleep(std::time::Duration::from_secs(1)).await;
    }
}
