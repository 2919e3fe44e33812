//! Weir's own HTTP API. Each endpoint checks the caller's rights before it looks at anything, so
//! that a refusal does not tell what exists.

mod backup;
mod browse;
mod call;
mod clients;
mod definitions;
mod exchanges;
pub(crate) mod list;
mod namespaces;
mod overview;
pub(crate) mod parameters;
mod policies;
pub(crate) mod problem;
mod publish;
mod repair;
pub(crate) mod topics;
mod topology;
mod users;

use call::Call;
use hyper::Request;
use hyper::body::Incoming;
use problem::Result;
use weirmq_access::Pass;
use weirmq_access::http::{self, DELETE, GET, POST, PUT, Response, Route};

use crate::Node;

#[derive(Clone, Copy)]
enum Endpoint {
    Overview,
    /// With whether to start or stop it.
    Drain(Option<bool>),
    Topics,
    Topic,
    Channels,
    Channel,
    Create,
    Delete,
    Pause(bool),
    Purge,
    Browse,
    Publish,
    Discard,
    Bury,
    Redrive,
    Rewind,
    Policies,
    Policy,
    PutPolicy,
    DeletePolicy,
    Namespaces,
    CreateNamespace,
    DeleteNamespace,
    Exchanges,
    CreateExchange,
    DeleteExchange,
    Bindings,
    Bind,
    Unbind,
    Subjects,
    Clients,
    Client,
    Disconnect,
    Users,
    User,
    PutUser,
    DeleteUser,
    IssueToken,
    RevokeToken,
    Export,
    Import,
    BeginBackup,
    ReadBackup,
    EndBackup,
}

/// Each with the parameters that it takes. `LIST` stands for a list's, and `!` marks one that is
/// required here though its handler can do without.
const ROUTES: &[Route<(Endpoint, &str)>] = {
    use Endpoint::*;
    &[
        ("/api/v1/overview", GET, (Overview, "")),
        ("/api/v1/drain", GET, (Drain(None), "")),
        ("/api/v1/drain", POST, (Drain(Some(true)), "")),
        ("/api/v1/drain", DELETE, (Drain(Some(false)), "")),
        ("/api/v1/topics", GET, (Topics, "LIST namespace kind")),
        ("/api/v1/topic", GET, (Topic, "namespace topic")),
        ("/api/v1/topic", POST, (Create, "namespace topic")),
        ("/api/v1/topic", DELETE, (Delete, "namespace topic")),
        ("/api/v1/channels", GET, (Channels, "LIST namespace topic")),
        ("/api/v1/channel", GET, (Channel, "namespace topic channel!")),
        ("/api/v1/channel", POST, (Create, "namespace topic channel!")),
        ("/api/v1/channel", DELETE, (Delete, "namespace topic channel!")),
        ("/api/v1/pause", POST, (Pause(true), "namespace topic channel")),
        ("/api/v1/unpause", POST, (Pause(false), "namespace topic channel")),
        ("/api/v1/purge", POST, (Purge, "namespace topic channel")),
        (
            "/api/v1/messages",
            GET,
            (Browse, "namespace topic channel state from limit max_body raw"),
        ),
        ("/api/v1/messages", POST, (Publish, "namespace topic channel exchange key")),
        ("/api/v1/discard", POST, (Discard, "namespace topic channel offsets")),
        ("/api/v1/bury", POST, (Bury, "namespace topic channel offsets")),
        ("/api/v1/redrive", POST, (Redrive, "namespace topic channel from offsets limit")),
        ("/api/v1/rewind", POST, (Rewind, "namespace topic channel position offset at")),
        ("/api/v1/policies", GET, (Policies, "LIST namespace")),
        ("/api/v1/policy", GET, (Policy, "namespace name")),
        ("/api/v1/policy", PUT, (PutPolicy, "namespace name")),
        ("/api/v1/policy", DELETE, (DeletePolicy, "namespace name")),
        ("/api/v1/namespaces", GET, (Namespaces, "LIST")),
        ("/api/v1/namespace", POST, (CreateNamespace, "namespace!")),
        ("/api/v1/namespace", DELETE, (DeleteNamespace, "namespace!")),
        ("/api/v1/exchanges", GET, (Exchanges, "LIST namespace")),
        ("/api/v1/exchange", POST, (CreateExchange, "namespace exchange")),
        ("/api/v1/exchange", DELETE, (DeleteExchange, "namespace exchange")),
        ("/api/v1/bindings", GET, (Bindings, "LIST namespace exchange topic")),
        ("/api/v1/binding", POST, (Bind, "namespace")),
        ("/api/v1/binding", DELETE, (Unbind, "namespace")),
        ("/api/v1/subjects", GET, (Subjects, "LIST")),
        ("/api/v1/clients", GET, (Clients, "LIST namespace protocol topic channel")),
        ("/api/v1/client", GET, (Client, "id")),
        ("/api/v1/client", DELETE, (Disconnect, "id")),
        ("/api/v1/users", GET, (Users, "LIST")),
        ("/api/v1/user", GET, (User, "name")),
        ("/api/v1/user", PUT, (PutUser, "name only")),
        ("/api/v1/user", DELETE, (DeleteUser, "name reopen")),
        ("/api/v1/token", POST, (IssueToken, "name")),
        ("/api/v1/token", DELETE, (RevokeToken, "name id")),
        ("/api/v1/definitions", GET, (Export, "users")),
        ("/api/v1/definitions", POST, (Import, "namespace dry_run users")),
        ("/api/v1/backup", POST, (BeginBackup, "")),
        ("/api/v1/backup", GET, (ReadBackup, "id! file! at")),
        ("/api/v1/backup", DELETE, (EndBackup, "id!")),
    ]
};

pub(crate) fn has(path: &str) -> bool {
    ROUTES.iter().any(|route| route.0 == path)
}

pub(crate) async fn answer(node: &Node, pass: Pass, request: Request<Incoming>) -> Response {
    let (head, body) = request.into_parts();
    let (endpoint, parameters) = match http::route(ROUTES, &head.method, &head.uri) {
        Ok(found) => found,
        Err(response) => return *response,
    };
    let outcome =
        async { carry_out(endpoint, Call::new(node, pass, &head.uri, parameters, body)?).await };
    outcome.await.unwrap_or_else(Into::into)
}

async fn carry_out(endpoint: Endpoint, call: Call<'_>) -> Result<Response> {
    match endpoint {
        Endpoint::Overview => overview::totals(call).await,
        Endpoint::Drain(on) => overview::drain(call, on).await,
        Endpoint::Topics => topics::list(call).await,
        Endpoint::Topic => topics::topic(call).await,
        Endpoint::Channels => topics::channels(call).await,
        Endpoint::Channel => topics::channel(call).await,
        Endpoint::Create => topology::create(call).await,
        Endpoint::Delete => topology::delete(call).await,
        Endpoint::Pause(paused) => topology::pause(call, paused).await,
        Endpoint::Purge => topology::purge(call).await,
        Endpoint::Browse => browse::answer(call).await,
        Endpoint::Publish => publish::answer(call).await,
        Endpoint::Discard => repair::discard(call).await,
        Endpoint::Bury => repair::bury(call).await,
        Endpoint::Redrive => repair::redrive(call).await,
        Endpoint::Rewind => repair::rewind(call).await,
        Endpoint::Policies => policies::list(&call),
        Endpoint::Policy => policies::get(&call),
        Endpoint::PutPolicy => policies::put(call).await,
        Endpoint::DeletePolicy => policies::delete(call).await,
        Endpoint::Namespaces => namespaces::list(&call),
        Endpoint::CreateNamespace => namespaces::create(call).await,
        Endpoint::DeleteNamespace => namespaces::delete(call).await,
        Endpoint::Exchanges => exchanges::list(&call),
        Endpoint::CreateExchange => exchanges::create(call).await,
        Endpoint::DeleteExchange => exchanges::delete(call).await,
        Endpoint::Bindings => exchanges::bindings(&call),
        Endpoint::Bind => exchanges::bind(call).await,
        Endpoint::Unbind => exchanges::unbind(call).await,
        Endpoint::Subjects => clients::subjects(&call),
        Endpoint::Clients => clients::list(&call),
        Endpoint::Client => clients::get(&call),
        Endpoint::Disconnect => clients::disconnect(&call),
        Endpoint::Users => users::list(&call),
        Endpoint::User => users::get(&call),
        Endpoint::PutUser => users::put(call).await,
        Endpoint::DeleteUser => users::delete(call).await,
        Endpoint::IssueToken => users::issue_token(call).await,
        Endpoint::RevokeToken => users::revoke_token(call).await,
        Endpoint::Export => definitions::export(&call),
        Endpoint::Import => definitions::import(call).await,
        Endpoint::BeginBackup => backup::begin(call).await,
        Endpoint::ReadBackup => backup::piece(call).await,
        Endpoint::EndBackup => backup::end(&call),
    }
}
