//! The functions that wait for an answer: `http_request` and `rpc`.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use mlua::{Error, Lua, LuaString, Result, Table, Value};
use reqwest::{Client, Method, RequestBuilder, Url};

use super::api::{from_json, outside_a_route, to_json};
use super::{Current, Host};
use crate::fault::{Fault, shortened};
use crate::http::{self, Reply};
use crate::rpc::Rpc;

const HTTP_TIMEOUT: Duration = Duration::from_secs(5);
const HTTP_OPTIONS: [&str; 4] = ["method", "headers", "body", "timeout"];

pub struct Network {
    pub http: Client,
    pub servers: Vec<Rpc>,
}

#[derive(Clone)]
struct Calls {
    host: Arc<Host>,
    current: Current,
}

pub fn install(lua: &Lua, host: &Arc<Host>, current: &Current) -> Result<()> {
    let calls = Calls { host: host.clone(), current: current.clone() };
    let for_rpc = calls.clone();
    let rpc = move |lua, (method, params)| for_rpc.clone().rpc(lua, method, params);
    let request = move |lua, (url, options)| calls.clone().http_request(lua, url, options);
    lua.globals().set("rpc", lua.create_async_function(rpc)?)?;
    lua.globals().set("http_request", lua.create_async_function(request)?)
}

impl Calls {
    /// `None` in a dry run, which notes the call instead.
    fn network(&self, name: &str, call: impl FnOnce() -> String) -> Result<Option<&Network>> {
        let mut turn = self.current.lock();
        let effects = turn.effects.as_mut().ok_or_else(|| outside_a_route(name))?;
        if self.host.network.is_none() {
            effects.not_called.push(call());
        }
        Ok(self.host.network.as_ref())
    }

    /// Calls every server in turn, and gives the first one's result.
    async fn rpc(self, lua: Lua, method: String, params: Value) -> Result<Value> {
        if !self.host.has_rpc {
            return Err(Error::runtime("rpc needs rpc_url in [presence]"));
        }
        let params = match to_json(&lua, params)? {
            serde_json::Value::Object(members) if members.is_empty() => serde_json::Value::Null,
            params if params.is_null() || params.is_array() || params.is_object() => params,
            _ => return Err(Error::runtime("rpc takes its parameters as one table")),
        };
        let Some(network) = self.network("rpc", || format!("rpc {method} {params}"))? else {
            return lua.create_table().map(Value::Table);
        };
        let mut first = None;
        for server in &network.servers {
            let answer = server.call(&method, &params).await;
            match &answer {
                Err(outage) => server.peer.failed(&outage.to_string()),
                Ok(_) => server.peer.answered(),
            }
            let result = answer.map_err(Error::external::<Fault>)?;
            first.get_or_insert(result.map_err(|refusal| Error::runtime(refusal.text))?);
        }
        from_json(&lua, &first.unwrap_or_default())
    }

    async fn http_request(self, lua: Lua, url: String, options: Option<Table>) -> Result<Table> {
        let not_a_url =
            || Error::runtime("http_request takes a URL that starts with http:// or https://");
        let url = http::parse_url(&url).ok_or_else(not_a_url)?;
        let options = options.map_or_else(|| lua.create_table(), Ok)?;
        let request = Request::new(url, &options)?;
        let call = format!("{} {}", request.method, http::shown(&request.url));
        let reply = match self.network("http_request", || call.clone())? {
            Some(network) => http::send(request.on(&network.http)).await,
            None => Ok(Reply {
                status: Default::default(),
                headers: Default::default(),
                body: Vec::new(),
            }),
        };
        let Reply { status, headers, body } =
            reply.map_err(|why| Error::runtime(format!("{call}: {why}")))?;
        let (answer, by_name) = (lua.create_table()?, lua.create_table()?);
        for (name, value) in &headers {
            by_name.set(name.as_str(), lua.create_string(value)?)?;
        }
        answer.set("status", status.as_u16())?;
        answer.set("headers", by_name)?;
        answer.set("body", lua.create_string(body)?)?;
        Ok(answer)
    }
}

struct Request {
    url: Url,
    method: Method,
    headers: BTreeMap<String, String>,
    body: Option<Vec<u8>>,
    timeout: Duration,
}

impl Request {
    fn new(url: Url, options: &Table) -> Result<Self> {
        options.for_each(|name: String, _: Value| match HTTP_OPTIONS.contains(&&*name) {
            true => Ok(()),
            false => Err(Error::runtime(format!(
                "http_request has no option {:?}; it has {}",
                shortened(&name, 40),
                HTTP_OPTIONS.join(", ")
            ))),
        })?;
        let body = options.get::<Option<LuaString>>("body")?.map(|body| body.as_bytes().to_vec());
        let method = match options.get::<Option<String>>("method")? {
            Some(name) => name.to_ascii_uppercase().parse().map_err(Error::runtime)?,
            None if body.is_some() => Method::POST,
            None => Method::GET,
        };
        let timeout = match options.get::<Option<f64>>("timeout")? {
            Some(seconds @ 0.001..=3600.0) => Duration::from_secs_f64(seconds),
            Some(_) => {
                return Err(Error::runtime("http_request's timeout is 0.001 to 3600 seconds"));
            }
            None => HTTP_TIMEOUT,
        };
        let headers = options.get::<Option<_>>("headers")?.unwrap_or_default();
        Ok(Self { url, method, headers, body, timeout })
    }

    /// Sending it fails if a header has a line break in it.
    fn on(self, client: &Client) -> RequestBuilder {
        let request = client.request(self.method, self.url).timeout(self.timeout);
        let request = self
            .headers
            .into_iter()
            .fold(request, |request, (name, value)| request.header(name, value));
        self.body.into_iter().fold(request, RequestBuilder::body)
    }
}
