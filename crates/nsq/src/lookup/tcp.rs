//! The protocol that nodes register by. A producer is one connection, and goes with it.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::time::timeout;
use weirmq_access::{Client, Connection, Login, Need, Peer, Protocol, Right, Source, linger};
use weirmq_wire::Stream;
use weirmq_wire::nsq::{NAME_RULE, is_valid_name};

use super::registry::ProducerId;
use super::{Hello, Identity, Lookupd, MAGIC, MAX_PART};

/// How long a connection is kept after it has gone inactive. Its host may have vanished.
const PATIENCE: Duration = Duration::from_secs(600);

enum End {
    Closed,
    /// With an error to send first.
    Refused(String),
}

impl From<io::Error> for End {
    fn from(_: io::Error) -> Self {
        Self::Closed
    }
}

fn refuse<T>(error: impl Into<String>) -> Result<T, End> {
    Err(End::Refused(error.into()))
}

struct Session<'a> {
    lookupd: &'a Lookupd,
    client: &'a Client,
    peer: Peer,
    stream: BufReader<Box<dyn Stream>>,
    output: Vec<u8>,
    producer: Option<ProducerId>,
}

pub(super) async fn serve(lookupd: Arc<Lookupd>, Connection { stream, peer, .. }: Connection) {
    let (stream, client) =
        (BufReader::new(stream), lookupd.gate.clients.add(Protocol::Discovery, peer));
    let mut session = Session {
        lookupd: &lookupd,
        client: &client,
        peer,
        stream,
        output: Vec::new(),
        producer: None,
    };
    let stopping = lookupd.stopping.child_token();
    let end = tokio::select! {
        end = stopping.run_until_cancelled(session.run()) => end,
        why = client.dismissed() => Some(End::Refused(format!("E_DISCONNECTED {why}"))),
    };
    if let Some(id) = session.producer {
        lookupd.registry.lock().leave(id);
        tracing::info!("the node at {peer} has left");
    }
    if let Some(End::Refused(error)) = end {
        tracing::warn!("closing {peer}: {error}");
        session.reply(error.as_bytes());
        _ = timeout(Duration::from_secs(2), session.flush()).await;
        linger(session.stream.into_inner()).await;
    }
}

impl Session<'_> {
    async fn run(&mut self) -> End {
        let limit = self.lookupd.registry.lock().inactive_timeout().saturating_add(PATIENCE);
        let mut magic = [0; MAGIC.len()];
        match timeout(limit, self.stream.read_exact(&mut magic)).await {
            Ok(Ok(_)) if magic == *MAGIC => {}
            Ok(Ok(_)) => return End::Refused("E_BAD_PROTOCOL".into()),
            _ => return End::Closed,
        }
        let mut line = Vec::new();
        loop {
            if let Err(end) = timeout(limit, self.step(&mut line)).await.unwrap_or(Err(End::Closed))
            {
                return end;
            }
        }
    }

    async fn step(&mut self, line: &mut Vec<u8>) -> Result<(), End> {
        // Commands that came together are answered together.
        if !self.stream.buffer().contains(&b'\n') || self.output.len() >= MAX_PART {
            self.flush().await?;
        }
        line.clear();
        (&mut self.stream).take(MAX_PART as u64).read_until(b'\n', line).await?;
        match line.last() {
            Some(b'\n') => {}
            _ if line.len() == MAX_PART => return refuse("E_INVALID the line is over 16 KiB"),
            _ => return Err(End::Closed),
        }
        let line = String::from_utf8_lossy(line);
        let mut words = line.trim().split(' ');
        match words.next().unwrap_or_default() {
            "IDENTIFY" => return self.identify().await,
            "PING" => {
                if let Some(id) = self.producer {
                    self.lookupd.registry.lock().ping(id, Instant::now());
                }
            }
            verb @ ("REGISTER" | "UNREGISTER") => self.register(verb, words)?,
            verb => return refuse(format!("E_INVALID invalid command {}", shown(verb))),
        }
        self.reply(b"OK");
        Ok(())
    }

    fn register<'a>(
        &self,
        verb: &str,
        mut words: impl Iterator<Item = &'a str>,
    ) -> Result<(), End> {
        let Some(id) = self.producer else { return refuse("E_INVALID client must IDENTIFY") };
        let Some(topic) = words.next() else {
            return refuse(format!("E_INVALID {verb} needs a topic"));
        };
        let channel = words.next().filter(|channel| !channel.is_empty());
        for (code, kind, name) in
            [("E_BAD_TOPIC", "topic", Some(topic)), ("E_BAD_CHANNEL", "channel", channel)]
        {
            if let Some(name) = name.filter(|name| !is_valid_name(name)).map(shown) {
                return refuse(format!(
                    "{code} {verb} {kind} name \"{name}\" is not valid: {NAME_RULE}"
                ));
            }
        }
        tracing::debug!("{}: {verb} {topic} {}", self.peer, channel.unwrap_or_default());
        let mut registry = self.lookupd.registry.lock();
        match verb {
            "REGISTER" => registry.register(id, topic, channel),
            _ => registry.unregister(id, topic, channel),
        }
        Ok(())
    }

    async fn identify(&mut self) -> Result<(), End> {
        if self.producer.is_some() {
            return refuse("E_INVALID cannot IDENTIFY again");
        }
        let bad_body = |why: String| End::Refused(format!("E_BAD_BODY IDENTIFY {why}"));
        let body = super::read_sized(&mut self.stream).await;
        let body = body.map_err(|why| bad_body(format!("body cannot be read: {why}")))?;
        let Hello { identity, auth_secret } = serde_json::from_slice(&body).map_err(|why| {
            bad_body(format!(
                "body is not valid at column {}: it must be a JSON object",
                why.column()
            ))
        })?;
        let Identity { broadcast_address: host, tcp_port, http_port, version, .. } = &identity;
        if host.is_empty() || *tcp_port == 0 || *http_port == 0 || version.is_empty() {
            return Err(bad_body(
                "needs broadcast_address, tcp_port, http_port and version".into(),
            ));
        }
        self.log_in(auth_secret).await?;
        self.client.details.lock().identify(
            &format!("{host}:{tcp_port}"),
            &identity.hostname,
            version,
        );
        tracing::info!("the node at {} has joined as {}:{tcp_port}", self.peer, shown(host));

        let mut registry = self.lookupd.registry.lock();
        let id = *self.producer.insert(registry.next_id());
        registry.join(id, self.peer.to_string(), identity, Instant::now());
        drop(registry);
        self.reply(&serde_json::to_vec(&self.lookupd.greeting).map_err(io::Error::from)?);
        Ok(())
    }

    /// A node can send any topic's consumers to itself, so it takes a right on all of them.
    async fn log_in(&mut self, secret: Option<String>) -> Result<(), End> {
        let gate = &self.lookupd.gate;
        let pass = match (gate.anonymous(), secret) {
            (Some(anonymous), _) => anonymous,
            (None, None) => return refuse("E_AUTH_FIRST IDENTIFY needs an auth_secret"),
            (None, Some(secret)) => {
                let login = Login::with_secret(secret.as_bytes(), Source::new(self.peer, None));
                gate.log_in(&login).await.or_else(|why| refuse(format!("E_AUTH_FAILED {why}")))?
            }
        };
        self.client.hold(&pass);
        pass.check(Need::All(Right::Admin)).or_else(|why| refuse(format!("E_UNAUTHORIZED {why}")))
    }

    fn reply(&mut self, data: &[u8]) {
        super::put_sized(&mut self.output, data);
    }

    async fn flush(&mut self) -> io::Result<()> {
        self.stream.write_all(&self.output).await?;
        self.output.clear();
        Ok(())
    }
}

fn shown(word: &str) -> impl std::fmt::Display {
    crate::tcp::shown(word.as_bytes())
}
