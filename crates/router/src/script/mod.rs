//! The Lua script: loading it, and running one of its routes within the limits.
//!
//! There is one interpreter. Each run is in a coroutine, which gives way to others only while it
//! waits for an HTTP or RPC answer.

mod api;
mod calls;
mod patterns;
mod routes;

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow, bail};
use bytes::Bytes;
use bytesize::ByteSize;
use mlua::chunk::ChunkMode;
use mlua::{
    Function, HookTriggers, IntoLuaMulti, Lua, LuaOptions, LuaString, StdLib, Table, Thread, Value,
    VmState,
};
use parking_lot::Mutex;

use self::calls::Call;
pub use self::calls::Network;
pub use self::routes::Route;
use self::routes::Routes;
use crate::config::{self, Config, Kind, Source};
use crate::event::Event;
use crate::fault::{Fault, Printable, shortened};
use crate::metrics::Metrics;
use crate::presence::{Refresh, Rules, Update};

/// How many Lua instructions pass between two looks at the clock.
const CLOCK_INTERVAL: u32 = 250;
/// Lua collects garbage whenever its heap has doubled, which for a small script is every few dozen
/// messages. A string of this size makes that rarer, and costs nothing to mark.
const BALLAST: usize = 256 << 10;

/// All that a script is loaded with, which stays the same through reloads.
pub struct Host {
    pub limits: config::Script,
    sources: Vec<Arc<Source>>,
    /// `None` if updates have nowhere to go.
    rules: Option<Rules>,
    has_database: bool,
    has_rpc: bool,
    /// Whether `publish` goes to NSQ.
    has_nsq: bool,
    /// `None` in a dry run.
    network: Option<Network>,
    metrics: Arc<Metrics>,
}

impl Host {
    pub fn new(config: &Config, network: Option<Network>, metrics: Arc<Metrics>) -> Arc<Self> {
        Arc::new(Self {
            limits: config.script.clone(),
            sources: config.sources().cloned().collect(),
            rules: config.presence.takes_updates().then_some(config.presence.rules),
            has_database: config.presence.db_url.is_some(),
            has_rpc: !config.presence.rpc_urls.is_empty(),
            has_nsq: config.nsq.is_some(),
            network,
            metrics,
        })
    }
}

/// What a route has asked for. None of it is done unless the route succeeds.
#[derive(Default)]
pub struct Effects {
    pub updates: Vec<Arc<Update>>,
    /// No two are the same.
    pub refreshes: Vec<Refresh>,
    pub publishes: Vec<(String, Bytes)>,
    /// The calls that a dry run has left out.
    pub not_called: Vec<String>,
    /// What it has just yielded for.
    call: Option<Call>,
    /// From `requeue` or `dead_letter`.
    verdict: Option<Fault>,
    /// What all this holds, which counts against the memory limit.
    bytes: usize,
}

/// The run that is executing.
struct Turn {
    /// `None` while the script loads.
    effects: Option<Effects>,
    deadline: Instant,
}

type Current = Arc<Mutex<Turn>>;

pub struct Script {
    lua: Lua,
    routes: Routes,
    serve: Function,
    /// In the order of the host's sources.
    classes: Vec<Table>,
    /// Coroutines that are waiting for an event. One that fails is not used again.
    idle: Mutex<Vec<Thread>>,
    current: Current,
    host: Arc<Host>,
    /// As it was read, to start afresh from.
    text: Bytes,
}

impl Script {
    pub fn read(host: &Arc<Host>) -> anyhow::Result<Self> {
        let path = &host.limits.path;
        let text =
            std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
        let script = Self::load(host, text.into())?;
        script.routes.warn_of_gaps(host);
        Ok(script)
    }

    /// A file that is half written may well load, and its sources' messages would be dropped.
    pub fn read_again(&self) -> anyhow::Result<Self> {
        let new = Self::read(&self.host)?;
        let is_left_out =
            |source: &&Arc<Source>| self.routes.serve(source) && !new.routes.serve(source);
        if let Some(source) = self.host.sources.iter().find(is_left_out) {
            bail!(
                "the new one has no route for {:?}; to drop its messages, give it an empty one",
                source.name
            );
        }
        Ok(new)
    }

    fn load(host: &Arc<Host>, text: Bytes) -> anyhow::Result<Self> {
        let deadline = Instant::now() + host.limits.time_limit;
        let current = Arc::new(Mutex::new(Turn { effects: None, deadline }));
        let (lua, serve, classes) = interpreter(host, &current).context("cannot start Lua")?;
        let code = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&text);
        let path = host.limits.path.display().to_string();
        // Lua cuts a long name short, and needs none to be of use.
        let name = host.limits.path.file_name().unwrap_or_default().display();
        let chunk = lua.load(code).set_name(format!("@{name}")).set_mode(ChunkMode::Text);
        let routes = Routes::defined_by(&lua, &host.metrics, chunk).map_err(|error| {
            let folder = path.strip_suffix(&name.to_string()).unwrap_or_default();
            let why = describe(&error, &host.limits);
            let place = if why.starts_with(&format!("{name}:")) {
                folder.into()
            } else {
                format!("{path}: ")
            };
            anyhow!("{place}{}; correct the script, and check it with --dry-run", Printable(&why))
        })?;
        Ok(Self {
            lua,
            routes,
            serve,
            classes,
            idle: Mutex::default(),
            current,
            host: host.clone(),
            text,
        })
    }

    /// The same script with new globals, if the old ones have all but filled its memory.
    pub fn renewed_if_full(&self) -> Option<anyhow::Result<Self>> {
        let is_full = || self.lua.used_memory() > BALLAST + self.host.limits.memory_limit / 10 * 9;
        let stays_full = is_full() && (self.lua.gc_collect().is_err() || is_full());
        stays_full.then(|| Self::load(&self.host, self.text.clone()))
    }

    pub fn route_for(&self, event: &Event<'_>) -> Result<Option<&Route>, Fault> {
        match &event.source.kind {
            Kind::Nsq { key, sub_key, .. } => self.routes.for_body(event.body, key, sub_key),
            Kind::Amqp { event } => Ok(self.routes.get(event)),
        }
    }

    pub async fn run(&self, route: &Route, event: &Event<'_>) -> Result<Effects, Fault> {
        let mut effects = Effects::default();
        match self.drive(route, event, &mut effects).await {
            Ok(()) => effects.verdict.take().map_or(Ok(effects), Err),
            Err(error) => Err(match error.downcast_ref::<Fault>() {
                Some(own) => own.clone(),
                None => Fault::Failed(describe(&error, &self.host.limits)),
            }),
        }
    }

    async fn drive(
        &self,
        route: &Route,
        event: &Event<'_>,
        effects: &mut Effects,
    ) -> mlua::Result<()> {
        let idle = self.idle.lock().pop();
        let coroutine = idle.map_or_else(|| self.lua.create_thread(self.serve.clone()), Ok)?;
        let place =
            self.host.sources.iter().position(|source| std::ptr::eq(&**source, event.source));
        let class = place.and_then(|place| self.classes.get(place));
        let (body, seconds) = (LuaString::wrap(event.body), event.stamp.seconds());
        let start = (&route.function, class, body, event.id, event.attempts, seconds);
        let (mut running, mut waiting) =
            (self.host.limits.time_limit, self.host.limits.route_timeout);
        let mut call = self.resume(&coroutine, start, effects, &mut running)?;
        while let Some(wanted) = call {
            let answer =
                Box::pin(wanted.make(&self.lua, &self.host, effects, &mut waiting)).await?;
            call = self.resume(&coroutine, answer, effects, &mut running)?;
        }
        self.idle.lock().push(coroutine);
        Ok(())
    }

    /// Runs until the route returns or makes a call, for no longer than is `left`.
    fn resume(
        &self,
        coroutine: &Thread,
        values: impl IntoLuaMulti,
        effects: &mut Effects,
        left: &mut Duration,
    ) -> mlua::Result<Option<Call>> {
        let deadline = Instant::now() + *left;
        *self.current.lock() = Turn { effects: Some(std::mem::take(effects)), deadline };
        let is_calling = coroutine.resume::<bool>(values);
        *effects = self.current.lock().effects.take().unwrap_or_default();
        if !is_calling? {
            return Ok(None);
        }
        *left = deadline.saturating_duration_since(Instant::now());
        Ok(effects.call.take())
    }
}

/// With the body of a coroutine that serves events, and the metatable for each source's.
fn interpreter(host: &Arc<Host>, current: &Current) -> mlua::Result<(Lua, Function, Vec<Table>)> {
    let libraries = StdLib::TABLE | StdLib::STRING | StdLib::MATH | StdLib::UTF8;
    let lua = Lua::new_with(libraries | StdLib::OS | StdLib::COROUTINE, LuaOptions::new())?;
    api::install(&lua, host, current)?;
    let check_time = time_check(current, host.limits.time_limit);
    let (check_again, limits) = (check_time.clone(), host.limits.clone());
    let caught = lua.create_function(move |lua, error| {
        check_again()?;
        match error {
            Value::Error(error) => lua.pack(describe(&error, &limits)),
            other => Ok(other),
        }
    })?;
    let check_again = check_time.clone();
    let rehearse =
        lua.create_function(move |lua, search| patterns::rehearse(lua, search, &check_again))?;
    let prelude = lua.load(include_str!("prelude.lua")).set_name("=prelude");
    let (serve, class_for): (Function, Function) =
        prelude.call((caught, lua.create_function(api::json_at)?, rehearse))?;
    let class = |source: &Arc<Source>| match (&*source.name, &source.kind) {
        (name, Kind::Nsq { topic, channel, .. }) => class_for.call((name, &**topic, &**channel)),
        (name, Kind::Amqp { .. }) => class_for.call((name, Value::Nil, Value::Nil, name)),
    };
    let classes = host.sources.iter().map(class).collect::<mlua::Result<_>>()?;
    let triggers = HookTriggers::new().every_nth_instruction(CLOCK_INTERVAL);
    lua.set_global_hook(triggers, move |_, _| check_time().map(|()| VmState::Continue))?;
    lua.set_named_registry_value("ballast", LuaString::wrap(vec![0; BALLAST]))?;
    lua.set_memory_limit(BALLAST + host.limits.memory_limit)?;
    Ok((lua, serve, classes))
}

fn time_check(current: &Current, limit: Duration) -> impl Fn() -> mlua::Result<()> + Clone + use<> {
    let current = current.clone();
    move || match Instant::now() < current.lock().deadline {
        true => Ok(()),
        false => Err(mlua::Error::runtime(format!(
            "it ran for longer than script_time_limit ({limit:?})"
        ))),
    }
}

/// One line that starts with the place in the script, where Lua knows it.
fn describe(error: &mlua::Error, limits: &config::Script) -> String {
    let placed = |cause: &str, traceback: &str| {
        let name = format!("{}:", limits.path.file_name().unwrap_or_default().display());
        let frame = traceback.lines().map(str::trim).find(|frame| frame.starts_with(&name));
        match frame.and_then(|frame| frame.split_once(": ")) {
            Some((place, _)) if !cause.starts_with(&name) => format!("{place}: {cause}"),
            _ => cause.into(),
        }
    };
    let text = match error {
        mlua::Error::CallbackError { traceback, cause } => {
            placed(&describe(cause, limits), traceback)
        }
        // A library function blames its caller, which is the prelude for those that it wraps.
        mlua::Error::RuntimeError(message) if message.starts_with("prelude:") => {
            placed(message.split_once(": ").map_or(message, |(_, cause)| cause), message)
        }
        mlua::Error::MemoryError(_) => {
            format!(
                "it needs more than script_memory_limit ({})",
                ByteSize(limits.memory_limit as u64)
            )
        }
        mlua::Error::SyntaxError { message, .. } | mlua::Error::RuntimeError(message) => {
            message.clone()
        }
        other => other.to_string(),
    };
    shortened(text.split("\nstack traceback:").next().unwrap_or_default(), 1000).into()
}
