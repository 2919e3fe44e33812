use serde_json::Value;

use super::{Reply, Running, Weir, http, start_with_input};

impl Weir {
    /// A request to the admin API, such as `GET topic?topic=orders`.
    pub fn ask(&self, request: &str, body: impl ToString) -> Reply {
        let (method, path) = request.split_once(' ').unwrap();
        http(&self.admin, method, &format!("/api/v1/{path}"), body.to_string().as_bytes())
    }

    /// One that must succeed.
    #[track_caller]
    pub fn api(&self, request: &str, body: impl ToString) -> Value {
        let reply = self.ask(request, body);
        assert_eq!(reply.status, 200, "{request}: {}", reply.body);
        reply.json()
    }

    /// One field of each item of a list.
    #[track_caller]
    pub fn listed(&self, path: &str, field: &str) -> Vec<Value> {
        let page = self.api(&format!("GET {path}"), "");
        page["items"].as_array().unwrap().iter().map(|item| item[field].clone()).collect()
    }

    /// Starts one of the commands that use the admin port.
    pub fn operate(&self, words: &str) -> Running {
        self.operate_with_input(words, b"")
    }

    pub fn operate_with_input(&self, words: &str, input: &[u8]) -> Running {
        start_with_input(&format!("weir {words} --address {}", self.admin), input)
    }
}

/// The metrics that the sample alert rules name.
pub fn alerted_series() -> impl Iterator<Item = &'static str> {
    let rules = include_str!("../../docs/alerts.yml");
    let words = rules.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    words.filter(|word| word.starts_with("weir_")).map(|name| name.trim_end_matches("_bucket"))
}
