//! `http_request` and `rpc`. Each notes its call and yields, and is resumed with the answer.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use mlua::{Error, FromLuaMulti, Lua, LuaString, MultiValue, Result, Table, Value};
use reqwest::{Client, Method, RequestBuilder, Url};

use super::api::{from_json, to_json};
use super::{Effects, Host};
use crate::fault::shortened;
use crate::http::{self, Reply};
use crate::rpc::Rpc;

const HTTP_TIMEOUT: Duration = Duration::from_secs(5);
const HTTP_OPTIONS: [&str; 4] = ["method", "headers", "body", "timeout"];

pub struct Network {
    pub http: Client,
    pub servers: Vec<Rpc>,
}

pub enum Call {
    Http(Box<Request>),
    Rpc(Box<(String, serde_json::Value)>),
}

pub fn rpc(host: &Host, effects: &mut Effects, (method, params): (String, Value)) -> Result<()> {
    if !host.has_rpc {
        return Err(Error::runtime("rpc needs rpc_url in [presence]"));
    }
    let params = match to_json(params, host.limits.memory_limit)? {
        serde_json::Value::Object(members) if members.is_empty() => serde_json::Value::Null,
        params if params.is_null() || params.is_array() || params.is_object() => params,
        _ => return Err(Error::runtime("rpc takes its parameters as one table")),
    };
    effects.call = Some(Call::Rpc((method, params).into()));
    Ok(())
}

pub fn http_request(_: &Host, effects: &mut Effects, request: Request) -> Result<()> {
    effects.call = Some(Call::Http(request.into()));
    Ok(())
}

impl Call {
    /// Gives the answer, or nil and the error that the script is to see. Fails once the route has
    /// waited for all the time that was `left`.
    pub async fn make(
        self,
        lua: &Lua,
        host: &Host,
        effects: &mut Effects,
        left: &mut Duration,
    ) -> Result<(Value, Option<String>)> {
        let mut began = Instant::now();
        let answer = match (self, &host.network) {
            (Self::Http(request), None) => {
                effects.not_called.push(request.shown());
                Ok(reply_table(lua, Reply::default())?)
            }
            (Self::Http(request), Some(network)) => {
                let shown = request.shown();
                match http::send(request.on(&network.http, *left)).await {
                    Ok(reply) => Ok(reply_table(lua, reply)?),
                    Err(why) => Err(format!("{shown}: {why}")),
                }
            }
            (Self::Rpc(call), None) => {
                effects.not_called.push(format!("rpc {} {}", call.0, call.1));
                Ok(Value::Table(lua.create_table()?))
            }
            (Self::Rpc(call), Some(network)) => match call_all(network, &call, &mut began).await {
                Ok(result) => Ok(from_json(lua, &result)?),
                Err(why) => Err(why),
            },
        };
        *left = left.checked_sub(began.elapsed()).ok_or_else(|| {
            Error::runtime(format!(
                "it waited for longer than route_timeout ({:?})",
                host.limits.route_timeout
            ))
        })?;
        Ok(answer.map_or_else(|why| (Value::Nil, Some(why)), |value| (value, None)))
    }
}

/// Gives the first server's result. An outage is waited out here, since running the route again
/// would repeat its earlier calls, and moves `began` on so that the route is not charged for it.
async fn call_all(
    network: &Network,
    (method, params): &(String, serde_json::Value),
    began: &mut Instant,
) -> std::result::Result<serde_json::Value, String> {
    let (mut first, mut failures) = (None, 0);
    for server in &network.servers {
        let answer = loop {
            match server.peer.judge(server.call(method, params).await, &mut failures).await {
                Some(answer) => break answer.map_err(|fault| fault.to_string())?,
                None => *began = Instant::now(),
            }
        };
        first.get_or_insert(answer.map_err(|refusal| refusal.text)?);
    }
    Ok(first.unwrap_or_default())
}

fn reply_table(lua: &Lua, Reply { status, headers, body }: Reply) -> Result<Value> {
    let (reply, by_name) = (lua.create_table()?, lua.create_table()?);
    for (name, value) in &headers {
        by_name.set(name.as_str(), lua.create_string(value)?)?;
    }
    reply.set("status", status.as_u16())?;
    reply.set("headers", by_name)?;
    reply.set("body", lua.create_string(body)?)?;
    Ok(Value::Table(reply))
}

pub struct Request {
    url: Url,
    method: Method,
    headers: BTreeMap<String, String>,
    body: Option<Vec<u8>>,
    timeout: Duration,
}

impl FromLuaMulti for Request {
    fn from_lua_multi(arguments: MultiValue, lua: &Lua) -> Result<Self> {
        let (url, options): (String, Option<Table>) = lua.unpack_multi(arguments)?;
        let not_a_url =
            || Error::runtime("http_request takes a URL that starts with http:// or https://");
        let url = http::parse_url(&url).ok_or_else(not_a_url)?;
        let options = options.map_or_else(|| lua.create_table(), Ok)?;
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
}

impl Request {
    fn shown(&self) -> String {
        format!("{} {}", self.method, http::shown(&self.url))
    }

    /// Sending it fails if a header has a line break in it.
    fn on(self, client: &Client, left: Duration) -> RequestBuilder {
        let request = client.request(self.method, self.url).timeout(self.timeout.min(left));
        let request = self
            .headers
            .into_iter()
            .fold(request, |request, (name, value)| request.header(name, value));
        self.body.into_iter().fold(request, RequestBuilder::body)
    }
}
