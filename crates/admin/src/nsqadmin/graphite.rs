//! nsqadmin's two ways to Graphite, for the scripts and dashboards that use them.

use hyper::StatusCode;
use hyper::header::{CONTENT_SECURITY_POLICY, CONTENT_TYPE, HeaderValue};
use serde_json::{Value, json};
use weirmq_access::http::{self, ApiError, Query, Response};
use weirmq_client::connection::fetch::{read_body, root_cause};

use super::{Admin, Visit};

const MAX_REPLY_MIB: usize = 32;

impl Admin {
    pub(super) async fn render(&self, visit: &Visit) -> Result<Response, ApiError> {
        if !self.options.proxy_graphite {
            return Err(ApiError::not_found("NOT_FOUND"));
        }
        let (status, media_type, body) = self.ask_graphite(visit.head.uri.query()).await?;
        let mut response = http::with_status(status, http::plain(body));
        response.headers_mut().extend(media_type.map(|value| (CONTENT_TYPE, value)));
        // What Graphite says must not run as one of our pages.
        response.headers_mut().insert(CONTENT_SECURITY_POLICY, HeaderValue::from_static("sandbox"));
        Ok(response)
    }

    /// A counter's rate in the last whole interval.
    pub(super) async fn graphite_rate(&self, visit: &Visit) -> Result<Response, ApiError> {
        let (query, seconds) =
            (Query::of(&visit.head.uri)?, self.options.statsd_interval.as_secs());
        query
            .get("metric")
            .filter(|m| m == "rate")
            .ok_or(ApiError::bad_request("INVALID_ARG_METRIC"))?;
        let target = query.get("target").ok_or(ApiError::bad_request("INVALID_ARG_TARGET"))?;
        let query = form_urlencoded::Serializer::new(String::new())
            .append_pair("format", "json")
            .append_pair("from", &format!("-{}sec", seconds.saturating_mul(2)))
            .append_pair("until", &format!("-{seconds}sec"))
            .append_pair("target", &target)
            .finish();
        let (status, _, body) = self.ask_graphite(Some(&query)).await?;
        let series = serde_json::from_slice::<Value>(&body).ok().filter(|_| status.is_success());
        let series =
            series.ok_or_else(|| failed(format!("it answered {status}, with no series")))?;
        let count = series[0]["datapoints"][0][0].as_f64().filter(|count| *count >= 0.0);
        let rate =
            count.map(|count| format!("{:.2}", count / self.options.statsd_interval.as_secs_f64()));
        Ok(http::json(&json!({ "rate": rate.as_deref().unwrap_or("N/A") })))
    }

    async fn ask_graphite(
        &self,
        query: Option<&str>,
    ) -> Result<(StatusCode, Option<HeaderValue>, Vec<u8>), ApiError> {
        let mut url =
            self.options.graphite_url.clone().ok_or_else(|| failed("no --graphite-url"))?;
        url.set_path(&format!("{}/render", url.path().trim_end_matches('/')));
        url.set_query(query);
        let response = self.client.get(url).send().await.map_err(|why| failed(root_cause(why)))?;
        let (status, media_type) =
            (response.status(), response.headers().get(CONTENT_TYPE).cloned());
        Ok((status, media_type, read_body(response, MAX_REPLY_MIB).await.map_err(failed)?))
    }
}

fn failed(why: impl std::fmt::Display) -> ApiError {
    ApiError(StatusCode::INTERNAL_SERVER_ERROR, format!("GRAPHITE_FAILED: {why}").into())
}
