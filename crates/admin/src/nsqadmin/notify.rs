//! Tells the log, and `--notification-http-endpoint`, of each change.

use hyper::StatusCode;
use hyper::header::{CONTENT_TYPE, HOST, USER_AGENT};
use serde_json::json;
use tokio_util::task::TaskTracker;
use weirmq_access::http::audited;
use weirmq_access::{Pass, audit};
use weirmq_client::connection::fetch::root_cause;

use super::{Admin, Visit};
use crate::cluster::{Action, Change};
use crate::watch::unix_ms;

/// Notes that may be on their way at once, to an endpoint that is slow.
const MOST_UNSENT: usize = 256;

#[derive(Default)]
pub struct Notifier(TaskTracker);

impl Notifier {
    pub async fn finish(&self) {
        self.0.close();
        self.0.wait().await;
    }
}

impl Admin {
    pub(super) fn audit(&self, visit: &Visit, outcome: StatusCode) {
        // A name that the nodes have refused may be a secret that was typed in the wrong place.
        let user = self.user(visit).filter(|_| outcome != StatusCode::UNAUTHORIZED);
        let action = audited(&visit.head.method, &visit.head.uri);
        audit(&Pass::named(user.as_deref()), visit.peer, &action, outcome.as_str());
    }

    pub(super) fn report(&self, visit: &Visit, change: Change<'_>) {
        let (verb, noun) = change.verb_and_noun();
        let node = match change.action {
            Action::Tombstone(node) => Some(node),
            // Creating a channel also creates its topic, and nsqadmin tells of both.
            Action::Create if change.channel.is_some() => {
                self.report(visit, Change { channel: None, ..change });
                None
            }
            _ => None,
        };
        let action = format!("{verb}_{noun}{}", if node.is_some() { "_producer" } else { "" });
        let user = self.user(visit).unwrap_or_default();
        let (topic, channel, peer) = (change.topic, change.channel, visit.peer);
        let target = channel.or(node).map_or(topic.into(), |name| format!("{topic} {name}"));
        tracing::info!("{action} {}, by {user:?} from {peer}", target.escape_debug());

        let Some(url) = self.options.notification_http_endpoint.clone() else { return };
        let header = |name| visit.head.headers.get(name).and_then(|value| value.to_str().ok());
        let (host, base) = (header(HOST).unwrap_or_default(), &self.options.base_path);
        let mut note = json!({
            "action": action,
            "topic": topic,
            "channel": channel,
            "node": node,
            "timestamp": unix_ms() / 1000,
            "user": Some(&user).filter(|user| !user.is_empty()),
            "remote_ip": peer.to_string(),
            "user_agent": header(USER_AGENT).unwrap_or_default(),
            "url": format!("http://{host}{base}{}", visit.head.uri),
            "via": gethostname::gethostname().to_string_lossy(),
        });
        note.as_object_mut().into_iter().for_each(|keys| keys.retain(|_, value| !value.is_null()));
        if self.notifier.0.len() >= MOST_UNSENT {
            return tracing::warn!(
                "--notification-http-endpoint is too slow to be told of {action}"
            );
        }
        let request = self.client.post(url).header(CONTENT_TYPE, "application/json");
        self.notifier.0.spawn(async move {
            let sent = request.body(note.to_string()).send().await;
            if let Err(why) = sent.and_then(reqwest::Response::error_for_status) {
                let why = root_cause(why);
                tracing::warn!("--notification-http-endpoint was not told of {action}: {why}");
            }
        });
    }
}
