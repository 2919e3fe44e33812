//! `/api/v1/watch`: what the pages draw.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use hyper::StatusCode;
use hyper::http::request::Parts;
use serde_json::json;
use weirmq_access::Right;
use weirmq_access::http::{self, GET, Response, Route};

use super::board::{Board, Row};
use super::history::{self, History, OLDEST_AGE, Point, Range, SERIES};
use super::queue::Figures;
use super::rows::{NodeRow, QueueRow};
use super::sample::Kind;
use super::{Source, Viewer, Watch};
use crate::api::parameters::Parameters;
use crate::api::problem::{Problem, Result};

/// How many problems the summary spells out.
const WORST: usize = 6;

#[derive(Clone, Copy)]
enum Endpoint {
    Summary,
    Topics,
    Channels,
    Queue,
    History,
    Nodes,
    Readings,
}

const ROUTES: &[Route<(Endpoint, &str)>] = &[
    ("/api/v1/watch/summary", GET, (Endpoint::Summary, "fresh")),
    ("/api/v1/watch/topics", GET, (Endpoint::Topics, "LIST kind problems on")),
    ("/api/v1/watch/channels", GET, (Endpoint::Channels, "LIST namespace topic problems")),
    ("/api/v1/watch/queue", GET, (Endpoint::Queue, "namespace topic! channel")),
    ("/api/v1/watch/history", GET, (Endpoint::History, "namespace topic channel range")),
    ("/api/v1/watch/nodes", GET, (Endpoint::Nodes, "LIST")),
    ("/api/v1/watch/readings", GET, (Endpoint::Readings, "")),
];

pub async fn answer(watch: &Watch, viewer: &Viewer, head: &Parts) -> Response {
    match http::route(ROUTES, &head.method, &head.uri) {
        Ok((endpoint, known)) => {
            let outcome = async {
                carry_out(watch, viewer, endpoint, &Parameters::new(&head.uri, known)?).await
            };
            outcome.await.unwrap_or_else(Into::into)
        }
        Err(response) => *response,
    }
}

async fn carry_out(
    watch: &Watch,
    viewer: &Viewer,
    endpoint: Endpoint,
    given: &Parameters,
) -> Result<Response> {
    let (namespace, topic, channel) = (given.namespace(), given.get("topic"), given.get("channel"));
    if let Some(topic) = topic.filter(|topic| !viewer.may(Right::Read, namespace, topic)) {
        let why = format_args!("you have no right to read {topic:?}");
        return Err(Problem::new(StatusCode::FORBIDDEN, "FORBIDDEN", why));
    }
    if let (Endpoint::Readings, Source::Own { broker, .. }) = (endpoint, &watch.source) {
        let mut readings = super::read(broker).await;
        readings.topics.retain(|topic| viewer.may(Right::Read, &topic.namespace, &topic.own.name));
        return Ok(http::json(&readings));
    }
    // It may be newer than the last sample.
    let is_new =
        topic.is_some_and(|topic| watch.board.lock().find(namespace, topic, channel).is_none());
    match given.flag("fresh")? || (is_new && matches!(endpoint, Endpoint::Queue)) {
        true => watch.refresh().await,
        false => watch.ready().await,
    }

    let mut board = watch.board.lock();
    if let (Endpoint::History, Some(topic)) = (endpoint, topic) {
        board.chart(namespace, topic, channel);
    }
    let view = View { board: &board, viewer, given };
    match endpoint {
        Endpoint::Summary => Ok(view.summary(&watch.source)),
        Endpoint::Topics => view.list_topics(),
        Endpoint::Channels => view.list_channels(),
        Endpoint::Queue => view.queue(),
        Endpoint::History => view.history(),
        Endpoint::Nodes => view.nodes(),
        Endpoint::Readings => Err(Problem::missing("NOT_FOUND", "node of its own here")),
    }
}

struct View<'a> {
    board: &'a Board,
    viewer: &'a Viewer,
    given: &'a Parameters,
}

impl<'a> View<'a> {
    /// Those that the viewer may read.
    fn topics(&self) -> impl Iterator<Item = (Row<'a>, impl Iterator<Item = Row<'a>>)> {
        let viewer = self.viewer;
        self.board.topics().filter(|(row, _)| viewer.may(Right::Read, row.namespace, row.topic))
    }

    fn shown(&self, row: Row<'a>) -> QueueRow<'a> {
        let (viewer, now_ms) = (self.viewer, self.board.ticked_at);
        QueueRow { row, figures: &row.queue.figures, viewer, now_ms }
    }

    fn named(&self) -> Result<Row<'a>> {
        let (topic, channel) = (self.given.require("topic")?, self.given.get("channel"));
        self.board.find(self.given.namespace(), topic, channel).ok_or_else(|| match channel {
            Some(name) => Problem::missing(
                "CHANNEL_NOT_FOUND",
                format_args!("channel {name:?} on topic {topic:?}"),
            ),
            None => Problem::missing("TOPIC_NOT_FOUND", format_args!("topic {topic:?}")),
        })
    }

    fn summary(&self, source: &Source) -> Response {
        let (mut totals, mut problems) = (Figures::default(), Vec::new());
        let (mut topics, mut stores, mut channels) = (0, 0, 0);
        for (topic, below) in self.topics() {
            let mut figures = topic.queue.figures;
            figures.levels.oldest_age_ms.take_if(|_| topic.queue.kind == Kind::DeadLetters);
            totals.add(&figures);
            *(if topic.queue.kind == Kind::Store { &mut stores } else { &mut topics }) += 1;
            channels += topic.channels;
            if topic.queue.status.is_problem() {
                let before = problems.len();
                problems.extend(below.filter(|channel| channel.queue.status.is_problem()));
                if problems.len() == before {
                    problems.push(topic);
                }
            }
        }
        problems.sort_by_key(|row| Reverse((row.queue.status, row.queue.figures.levels.depth)));
        let (nodes, viewer) = (&self.board.nodes, self.viewer);
        let (is_cluster, name) = match source {
            Source::Own { .. } => (false, nodes.first().map_or("", |own| &own.hostname)),
            Source::Cluster(..) => (true, "Cluster"),
        };
        http::json(&json!({
            "cluster": is_cluster,
            "name": name,
            "sampled_at": self.board.ticked_at,
            "warnings": self.board.warnings,
            "weir_nodes": nodes.iter().filter(|n| n.weir).map(|n| &n.address).collect::<Vec<_>>(),
            "totals": totals,
            "counts": {
                "topics": topics, "stores": stores, "channels": channels, "nodes": nodes.len(),
                "problems": problems.len(),
            },
            "problems": problems.iter().take(WORST).map(|&row| self.shown(row)).collect::<Vec<_>>(),
            "may": {
                "create": viewer.may_create(),
                "node": viewer.may_all(Right::Admin),
                "users": viewer.manages_users(),
            },
        }))
    }

    fn list(&self, rows: impl Iterator<Item = QueueRow<'a>>) -> Result<Response> {
        let only_problems = self.given.flag("problems")?;
        let rows = rows.filter(|shown| !only_problems || shown.row.queue.status.is_problem());
        self.given.listing()?.page(rows.collect())
    }

    fn list_topics(&self) -> Result<Response> {
        let stores = self.given.choice("kind", &[("topic", false), ("store", true)])?;
        let topics = self.topics().map(|(topic, _)| topic);
        let topics =
            topics.filter(|row| stores.is_none_or(|is| is == (row.queue.kind == Kind::Store)));
        self.list(topics.filter_map(|row| {
            let Some(node) = self.given.get("on") else { return Some(self.shown(row)) };
            let part = row.queue.parts.iter().find(|part| *part.node == *node)?;
            Some(QueueRow { figures: &part.figures, ..self.shown(row) })
        }))
    }

    fn list_channels(&self) -> Result<Response> {
        let (namespace, name) = (self.given.namespace(), self.given.get("topic"));
        let is_wanted =
            |row: &Row<'_>| name.is_none_or(|name| (row.namespace, row.topic) == (namespace, name));
        let topics = self.topics().filter(|(topic, _)| is_wanted(topic));
        self.list(topics.flat_map(|(_, channels)| channels).map(|row| self.shown(row)))
    }

    fn queue(&self) -> Result<Response> {
        let row = self.named()?;
        let parts = row.queue.parts.iter().map(|part| {
            let mut shown = json!(part.figures);
            shown["node"] = json!(part.node);
            shown["weir"] =
                self.board.nodes.iter().any(|n| n.address == part.node && n.weir).into();
            shown
        });
        let mut shown = json!(self.shown(row));
        shown["nodes"] = parts.collect();
        Ok(http::json(&shown))
    }

    fn history(&self) -> Result<Response> {
        let ranges = [("5m", Range::Minutes), ("1h", Range::Hour), ("24h", Range::Day)];
        let range = self.given.choice("range", &ranges)?.unwrap_or(Range::Minutes);
        let (now_ms, is_named) = (self.board.ticked_at, self.given.get("topic").is_some());
        let histories: Vec<&History> = if is_named {
            self.named()?.queue.history.as_deref().into_iter().collect()
        } else if self.viewer.may_all(Right::Read) {
            vec![&self.board.totals]
        } else {
            self.topics().filter_map(|(topic, _)| topic.queue.history.as_deref()).collect()
        };
        let steps = range.steps(now_ms);
        let mut points = vec![None::<Point>; steps.clone().count()];
        for history in histories {
            for (total, point) in points.iter_mut().zip(history.read(range, now_ms)) {
                point.inspect(|point| history::add(total.get_or_insert_default(), point));
            }
        }
        // nsqd does not tell how old a message is.
        let has_ages = self.board.nodes.iter().any(|node| node.weir);
        let series =
            SERIES.iter().enumerate().filter(|&(index, _)| has_ages || index != OLDEST_AGE);
        let values = |index: usize| {
            let rounded = |point: Point| (f64::from(point[index]) * 100.0).round() / 100.0;
            points.iter().map(|point| point.map(rounded)).collect::<Vec<_>>()
        };
        Ok(http::json(&json!({
            "start_at": steps.start * range.step_ms(),
            "step_ms": range.step_ms(),
            "series": series.map(|(index, name)| (name, values(index))).collect::<BTreeMap<_, _>>(),
        })))
    }

    fn nodes(&self) -> Result<Response> {
        let blank = |facts| NodeRow { facts, figures: Figures::default(), topics: 0 };
        let mut rows: BTreeMap<_, _> =
            self.board.nodes.iter().map(|facts| (&*facts.address, blank(facts))).collect();
        let topics = self.topics().map(|(topic, _)| topic.queue);
        for part in topics.filter(|queue| queue.kind != Kind::Store).flat_map(|queue| &queue.parts)
        {
            rows.entry(&part.node).and_modify(|row| {
                row.figures.add(&part.figures);
                row.topics += 1;
            });
        }
        self.given.listing()?.page(rows.into_values().collect())
    }
}
