//! SIP's text: a URI that is safe in a header, and the reading of a response.

use std::net::Ipv6Addr;

use percent_encoding::{AsciiSet, utf8_percent_encode};

use crate::presence::update::Presentity;

/// What RFC 3261 does not allow in a user. `%` stays, as a user is kept in its escaped form.
const USER: &AsciiSet = &percent_encoding::CONTROLS
    .add(b' ')
    .add(b'"')
    .add(b'#')
    .add(b':')
    .add(b'<')
    .add(b'>')
    .add(b'@')
    .add(b'[')
    .add(b'\\')
    .add(b']')
    .add(b'^')
    .add(b'`')
    .add(b'{')
    .add(b'|')
    .add(b'}');

/// `None` unless the domain is a host, with or without a port. A host has no escapes.
pub fn uri(Presentity { username, domain, .. }: &Presentity) -> Option<String> {
    let is_port = |port: &str| port.parse::<u16>().is_ok() && !port.starts_with('+');
    let host = domain.rsplit_once(':').filter(|(_, port)| is_port(port));
    let host = host.map_or(&**domain, |(host, _)| host);
    let is_host = match host.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) {
        Some(address) => address.parse::<Ipv6Addr>().is_ok(),
        None => {
            host.starts_with(|first: char| first.is_ascii_alphanumeric())
                && host.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._".contains(&byte))
        }
    };
    is_host.then(|| format!("sip:{}@{domain}", utf8_percent_encode(username, USER)))
}

pub struct Response {
    pub status: u16,
    pub phrase: String,
    /// With names in lower case. No value holds a control character.
    headers: Vec<(String, String)>,
}

impl Response {
    /// The message at the start of `input` and its size, or `None` until all of it is there.
    /// What is not a response has the status 0.
    pub fn parse(input: &[u8]) -> Option<(Self, usize)> {
        let end = memchr::memmem::find(input, b"\r\n\r\n")?;
        let head =
            String::from_utf8_lossy(&input[..end]).replace("\r\n ", " ").replace("\r\n\t", " ");
        let mut lines =
            head.trim_start().split("\r\n").map(|line| line.replace(char::is_control, " "));
        let first = lines.next().unwrap_or_default();
        let rest = first.strip_prefix("SIP/2.0 ").unwrap_or_default();
        let (status, phrase) = rest.split_once(' ').unwrap_or((rest, ""));
        let header = |line: String| {
            let (name, value) = line.split_once(':')?;
            Some((name.trim().to_ascii_lowercase(), value.trim().to_owned()))
        };
        let headers = lines.filter_map(header).collect();
        let response = Self { status: status.parse().unwrap_or(0), phrase: phrase.into(), headers };
        let body = response.number("content-length").or(response.number("l")).unwrap_or(0);
        let size = (end + 4).saturating_add(body as usize);
        (size <= input.len()).then_some((response, size))
    }

    pub fn all(&self, name: &str) -> impl Iterator<Item = &str> {
        self.headers.iter().filter(move |(other, _)| other == name).map(|(_, value)| &**value)
    }

    pub fn number(&self, name: &str) -> Option<u32> {
        self.all(name).next()?.parse().ok()
    }

    pub fn answers(&self, branch: &str) -> bool {
        self.status >= 100 && self.all("via").chain(self.all("v")).any(|via| via.contains(branch))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::presence::Package;

    #[test]
    fn a_name_cannot_leave_its_place_in_a_header() {
        let at = |domain: &str| {
            let (username, domain) = ("+1 a>@é".into(), domain.into());
            uri(&Presentity { username, domain, package: Package::Dialog })
        };
        for host in ["a-1.test", "h:5060", "[::1]", "[::1]:5060"] {
            assert_eq!(at(host), Some(format!("sip:+1%20a%3E%40%C3%A9@{host}")));
        }
        for other in ["h>;x=1", "h:x", "h:1:2", ":1", "[h]", "[::1", "é.test", "a b"] {
            assert_eq!(at(other), None, "{other}");
        }
    }

    #[test]
    fn a_response_is_read_once_all_of_it_has_come() {
        let text =
            b"\r\nSIP/2.0 200 OK\r\nv: x;\r\n branch=b1\r\nSIP-ETag : a\nb\r\nl: 2\r\n\r\nhi";
        assert!((0..text.len()).all(|cut| Response::parse(&text[..cut]).is_none()));
        let (response, size) = Response::parse(text).unwrap();
        assert_eq!((response.status, size), (200, text.len()));
        assert!(response.answers("b1") && !response.answers("b2"));
        assert_eq!(response.all("sip-etag").next(), Some("a b"));
    }
}
