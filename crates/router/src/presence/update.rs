//! A presence update: the JSON that `nsq_pua_publish` takes, checked and turned into a row.

use std::borrow::Cow;

use super::bodies;
use crate::fault::{Fault, shortened};
use crate::json;

/// The narrowest `body` column is MySQL's.
const LARGEST_BODY: usize = 65_535;
/// Stands for the call of an update that names none.
const NO_CALL: &str = "no-call";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Package {
    Presence,
    Dialog,
    MessageSummary,
}

impl Package {
    pub fn parse(name: &str) -> Option<Self> {
        let all = [Self::Presence, Self::Dialog, Self::MessageSummary];
        all.into_iter().find(|package| package.name().eq_ignore_ascii_case(name))
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Presence => "presence",
            Self::Dialog => "dialog",
            Self::MessageSummary => "message-summary",
        }
    }

    pub fn content_type(self) -> &'static str {
        match self {
            Self::Presence => "application/pidf+xml",
            Self::Dialog => "application/dialog-info+xml",
            Self::MessageSummary => "application/simple-message-summary",
        }
    }
}

/// What a phone subscribes to.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Presentity {
    pub username: String,
    pub domain: String,
    pub package: Package,
}

impl Presentity {
    /// As SIP servers file their subscriptions.
    pub fn uri(&self) -> String {
        ["sip:", &self.username, "@", &self.domain].concat()
    }
}

#[derive(Debug)]
pub struct Update {
    pub presentity: Presentity,
    pub etag: String,
    pub sender: String,
    pub body: String,
    /// Seconds from when it is written.
    pub expires: u32,
    /// It ends a dialog.
    pub terminated: bool,
    /// It also replaces the presentity's other dialogs.
    pub flush: bool,
}

#[derive(Clone, Copy)]
pub struct Rules {
    pub default_expires: u32,
    pub terminated_expires: u32,
    /// Whether a dialog's parties have `target`s, which call pickup needs.
    pub include_targets: bool,
    pub longest_etag: usize,
    /// With PUBLISH, a server may still hold a document from before the router restarted. It lets
    /// the newer of two tuples win only if they have one id.
    pub fixed_ids: bool,
}

impl Default for Rules {
    fn default() -> Self {
        Self {
            default_expires: 3600,
            terminated_expires: 60,
            include_targets: true,
            longest_etag: 128,
            fixed_ids: false,
        }
    }
}

impl Update {
    /// `None` for an event that is not an update.
    pub fn parse(body: &[u8], rules: &Rules) -> Result<Option<Self>, Fault> {
        let fields = Fields::of(json::text_of(body)?)?;
        Self::from(&fields, rules)
            .map_err(|why| Fault::Invalid(format!("invalid presence update: {why}")))
    }

    fn from(fields: &Fields<'_>, rules: &Rules) -> Result<Option<Self>, String> {
        if !fields.need("Event-Name")?.eq_ignore_ascii_case("update") {
            return Ok(None);
        }
        let package = Package::parse(fields.need("Event-Package")?)
            .ok_or_else(|| fields.wrong("Event-Package", "presence, dialog or message-summary"))?;
        let (call_id, from) = (fields.get("Call-ID")?, fields.get("From")?);
        let named = match package {
            Package::Dialog => fields.named_presentity()?,
            _ => None,
        };
        let (username, domain) = match named {
            Some((_, username, domain)) => (username, domain),
            None => fields.caller()?,
        };
        let presentity = Presentity { username: username.into(), domain: domain.into(), package };

        let (mut terminated, mut flush) = (false, false);
        let (sender, body) = match package {
            Package::Presence => {
                let id = call_id.filter(|_| !rules.fixed_ids).unwrap_or("weir");
                (from.unwrap_or_default().into(), bodies::pidf(&presentity.uri(), id, fields)?)
            }
            Package::Dialog => {
                let state = bodies::dialog_state(fields)?;
                let state = if call_id.is_some() { state } else { "terminated" };
                terminated = state == "terminated";
                flush = fields.flushes()?;
                let entity = named.map_or(fields.need("From")?, |(uri, ..)| uri);
                let id = call_id.unwrap_or(NO_CALL);
                let body = bodies::dialog_info(entity, id, state, fields, rules.include_targets)?;
                (["sip:", call_id.unwrap_or_default()].concat(), body)
            }
            Package::MessageSummary => {
                (from.unwrap_or_default().into(), bodies::message_summary(fields)?)
            }
        };
        let etag = call_id.unwrap_or_default();
        for (what, text, most) in [
            ("the user", username, 64),
            ("the realm", domain, 64),
            ("Call-ID", etag, rules.longest_etag),
            ("From", &sender, 255),
        ] {
            if text.len() > most && text.chars().count() > most {
                return Err(format!("{what} is longer than its column's {most} characters"));
            }
        }
        if body.len() > LARGEST_BODY {
            return Err(format!("its document is larger than {LARGEST_BODY} bytes"));
        }
        let usual = if terminated { rules.terminated_expires } else { rules.default_expires };
        let expires = fields.expires()?.unwrap_or(usual);
        Ok(Some(Self { presentity, etag: etag.into(), sender, body, expires, terminated, flush }))
    }

    /// Tells it from the presentity's other documents. Only dialogs stand side by side.
    pub fn slot(&self) -> &str {
        if self.presentity.package == Package::Dialog { &self.etag } else { "" }
    }

    /// The `expires` column, which has 32 bits.
    pub fn expires_at(&self, now: i64) -> i64 {
        (now + i64::from(self.expires)).min(i32::MAX.into())
    }
}

/// An update's members, as text.
pub struct Fields<'a>(Vec<(Cow<'a, str>, Option<Cow<'a, str>>)>);

impl<'a> Fields<'a> {
    fn of(json: &'a str) -> Result<Self, Fault> {
        let mut fields = Vec::with_capacity(24);
        json::members(json, |name, value| fields.push((name, json::as_text(value))))?;
        Ok(Self(fields))
    }

    /// `None` if it is missing, null or blank. What it gives is safe in XML once escaped, and on
    /// a line of its own.
    pub fn get(&self, name: &str) -> Result<Option<&str>, String> {
        let found = self.0.iter().rfind(|(other, _)| other == name);
        let text = found.and_then(|(_, text)| text.as_deref()).unwrap_or_default();
        if text.contains(|c: char| c.is_control() || matches!(c, '\u{fffe}' | '\u{ffff}')) {
            return Err(format!("{name} has a control character in it"));
        }
        Ok(Some(text.trim()).filter(|text| !text.is_empty()))
    }

    pub fn need(&self, name: &str) -> Result<&str, String> {
        self.get(name)?.ok_or_else(|| format!("it has no {name}"))
    }

    pub fn wrong(&self, name: &str, wanted: &str) -> String {
        let given = self.get(name).ok().flatten().unwrap_or_default();
        format!("{name} is {:?}, and has to be {wanted}", shortened(given, 40))
    }

    /// A whole number, however it is written: `3`, `"3"` or `3.0`.
    pub fn number(&self, name: &str, wanted: &str) -> Result<Option<i64>, String> {
        let parse = |text: &str| text.parse().ok().filter(|number: &f64| number.fract() == 0.0);
        let number =
            self.get(name)?.map(|text| parse(text).ok_or_else(|| self.wrong(name, wanted)));
        Ok(number.transpose()?.map(|number| number as i64))
    }

    /// A row that never expires would be neither shown nor swept, so 0 counts as not given.
    fn expires(&self) -> Result<Option<u32>, String> {
        let seconds = self.number("Expires", "a whole number of seconds")?;
        Ok(seconds
            .filter(|&seconds| seconds > 0)
            .map(|seconds| seconds.min(i32::MAX.into()) as u32))
    }

    /// Levels 2 to 4 would let one message erase other users, so they reach no further than 1.
    fn flushes(&self) -> Result<bool, String> {
        Ok(self.number("Flush-Level", "0 or 1")?.is_some_and(|level| level > 0))
    }

    fn named_presentity(&self) -> Result<Option<(&str, &str, &str)>, String> {
        let (user, realm) = (self.get("Presentity-User")?, self.get("Presentity-Realm")?);
        Ok(self
            .get("Presentity")?
            .zip(user.zip(realm))
            .map(|(uri, (user, realm))| (uri, user, realm)))
    }

    fn caller(&self) -> Result<(&str, &str), String> {
        let (user, host) = self.get("From")?.and_then(user_and_host).unzip();
        let missing = |name| format!("it has no {name}, and no From such as sip:user@realm");
        Ok((
            self.get("From-User")?.or(user).ok_or_else(|| missing("From-User"))?,
            self.get("From-Realm")?.or(host).ok_or_else(|| missing("From-Realm"))?,
        ))
    }
}

/// Of `"Ann" <sip:ann@host:5060;transport=tcp>`, or any less of it.
pub fn user_and_host(address: &str) -> Option<(&str, &str)> {
    let uri = address.rsplit_once('<').map_or(address, |(_, uri)| uri);
    let uri = match uri.split_once(':') {
        Some((scheme, rest))
            if ["sip", "sips", "pres"].iter().any(|s| s.eq_ignore_ascii_case(scheme)) =>
        {
            rest
        }
        _ => uri,
    };
    let (user, rest) = uri.split_once('@')?;
    let user = user.split(':').next()?;
    let host = match rest.find(']') {
        Some(end) if rest.starts_with('[') => &rest[..=end],
        _ => rest.split([':', ';', '?', '>', ' ']).next()?,
    };
    (!user.is_empty() && !host.is_empty()).then_some((user, host))
}

#[cfg(test)]
pub mod tests {
    use serde_json::{Value, json};

    use super::*;

    /// A ringing call of 1001's, with these members changed.
    pub fn update(changes: Value) -> Result<Update, Fault> {
        let mut message = json!({"Event-Name": "update", "Event-Package": "dialog", "Call-ID": "c1",
            "From": "sip:1001@example.test", "To": "sip:1002@example.test", "State": "early"});
        for (name, value) in changes.as_object().unwrap() {
            message[name] = value.clone();
        }
        Update::parse(message.to_string().as_bytes(), &Rules::default()).map(Option::unwrap)
    }

    #[test]
    fn the_presentity_comes_from_its_fields_or_else_from_the_uri() {
        for (changes, uri) in [
            (json!({"From": "\"A <b>\" <SIPS:ann:pw@host:5061;x=y>;tag=1"}), "sip:ann@host"),
            (json!({"From": "ann@[::1]:5060"}), "sip:ann@[::1]"),
            (json!({"From-User": 7, "From-Realm": ""}), "sip:7@example.test"),
            (
                json!({"Presentity": "sip:p@q", "Presentity-User": "p", "Presentity-Realm": "q"}),
                "sip:p@q",
            ),
            (json!({"Presentity-User": "p", "Presentity-Realm": "q"}), "sip:1001@example.test"),
        ] {
            assert_eq!(update(changes).unwrap().presentity.uri(), uri);
        }
    }

    #[test]
    fn every_row_has_a_finite_life() {
        for (changes, seconds) in [
            (json!({}), 3600),
            (json!({"Expires": 0}), 3600),
            (json!({"Expires": "90"}), 90),
            (json!({"State": "Terminated"}), 60),
            (json!({"Call-ID": null}), 60),
            (json!({"State": "terminated", "Expires": 5.0}), 5),
        ] {
            assert_eq!(update(changes).unwrap().expires, seconds);
        }
        assert_eq!(update(json!({"Expires": 1e30})).unwrap().expires_at(1), i64::from(i32::MAX));
    }

    #[test]
    fn a_bad_update_is_refused_with_its_cause() {
        let mailbox =
            |name: &str, value: Value| json!({"Event-Package": "message-summary", name: value});
        for (changes, cause) in [
            (json!({"State": null}), "it has no State"),
            (json!({"To": ""}), "it has no To"),
            (json!({"State": "ringing"}), "State is \"ringing\""),
            (json!({"Event-Package": "reg"}), "Event-Package is \"reg\""),
            (json!({"From": "tel:123"}), "it has no From-User"),
            (json!({"Expires": "soon"}), "Expires is \"soon\""),
            (json!({"Expires": "inf"}), "Expires is \"inf\""),
            (json!({"To-Tag": "a\u{0}"}), "To-Tag has a control character"),
            (json!({"Call-ID": "é".repeat(129)}), "128 characters"),
            (json!({"From-User": "u".repeat(65)}), "64 characters"),
            (json!({"To-URI": "&".repeat(20_000)}), "65535 bytes"),
            (mailbox("Message-Account", "a\r\nFax-Message: 1/1".into()), "control character"),
            (mailbox("Messages-New", (-1).into()), "Messages-New is \"-1\""),
            (mailbox("Messages-Waiting", "maybe".into()), "yes or no"),
        ] {
            let Err(Fault::Invalid(why)) = update(changes) else { panic!("no {cause}") };
            assert!(why.contains(cause), "{why}");
        }
    }
}
