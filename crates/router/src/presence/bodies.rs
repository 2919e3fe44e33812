//! The documents that phones are sent: RFC 3863's, RFC 4235's and RFC 3842's.

use std::fmt::{self, Write};

use super::update::{Fields, user_and_host};

const DECLARATION: &str = "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n";
const PIDF: &str = "urn:ietf:params:xml:ns:pidf";
const DIALOG_STATES: [&str; 5] = ["trying", "proceeding", "early", "confirmed", "terminated"];

/// Text in an element or an attribute.
struct Escaped<'a>(&'a str);

impl fmt::Display for Escaped<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut written = 0;
        for (at, byte) in self.0.bytes().enumerate() {
            let entity = match byte {
                b'&' => "&amp;",
                b'<' => "&lt;",
                b'>' => "&gt;",
                b'"' => "&quot;",
                b'\'' => "&apos;",
                _ => continue,
            };
            f.write_str(&self.0[written..at])?;
            f.write_str(entity)?;
            written = at + 1;
        }
        f.write_str(&self.0[written..])
    }
}

/// Left out if it has no value.
struct Attribute<'a>(&'a str, Option<&'a str>);

impl fmt::Display for Attribute<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.1.map_or(Ok(()), |value| write!(f, " {}=\"{}\"", self.0, Escaped(value)))
    }
}

pub fn pidf(entity: &str, id: &str, fields: &Fields<'_>) -> Result<String, String> {
    let (basic, note, activity) = match fields.need("State")?.to_ascii_lowercase().as_str() {
        "early" => ("open", "Busy", "<rpid:busy/>"),
        "confirmed" => ("open", "On the Phone", "<rpid:on-the-phone/>"),
        "offline" => ("closed", "Offline", ""),
        _ => ("open", "Available", ""),
    };
    // An id is an XML name, which a Call-ID seldom is.
    let id = id.replace(|c: char| !c.is_ascii_alphanumeric() && !matches!(c, '-' | '.'), "_");
    let entity = Escaped(entity);
    Ok(format!(
        r#"{DECLARATION}<presence xmlns="{PIDF}" xmlns:dm="{PIDF}:data-model" xmlns:rpid="{PIDF}:rpid" entity="{entity}">
<tuple id="t-{id}"><status><basic>{basic}</basic></status></tuple>
<note>{note}</note>
<dm:person id="p-{id}"><rpid:activities>{activity}</rpid:activities><dm:note>{note}</dm:note></dm:person>
</presence>
"#
    ))
}

pub fn dialog_state(fields: &Fields<'_>) -> Result<&'static str, String> {
    one_of(&DIALOG_STATES, fields.need("State")?)
        .ok_or_else(|| fields.wrong("State", &format!("one of {}", DIALOG_STATES.join(", "))))
}

fn one_of(words: &[&'static str], given: &str) -> Option<&'static str> {
    words.iter().copied().find(|word| word.eq_ignore_ascii_case(given))
}

/// The SIP server sets `version` for each subscription.
pub fn dialog_info(
    entity: &str,
    id: &str,
    state: &str,
    fields: &Fields<'_>,
    include_targets: bool,
) -> Result<String, String> {
    let (entity, id) = (Escaped(entity), Escaped(id));
    let local_tag = Attribute("local-tag", fields.get("From-Tag")?);
    let remote_tag = Attribute("remote-tag", fields.get("To-Tag")?);
    let direction =
        fields.get("Direction")?.and_then(|given| one_of(&["initiator", "recipient"], given));
    let direction = Attribute("direction", direction);
    let mut xml = String::with_capacity(768);
    _ = write!(
        xml,
        r#"{DECLARATION}<dialog-info xmlns="urn:ietf:params:xml:ns:dialog-info" version="1" state="full" entity="{entity}">
<dialog id="{id}" call-id="{id}"{local_tag}{remote_tag}{direction}>
<state>{state}</state>
"#
    );
    for (side, [address, user, target]) in
        [("local", ["From", "From-User", "From-URI"]), ("remote", ["To", "To-User", "To-URI"])]
    {
        let address = fields.need(address)?;
        let display =
            Attribute("display", fields.get(user)?.or_else(|| Some(user_and_host(address)?.0)));
        _ = write!(xml, "<{side}><identity{display}>{}</identity>", Escaped(address));
        if include_targets {
            _ = write!(xml, "<target{}/>", Attribute("uri", fields.get(target)?.or(Some(address))));
        }
        _ = writeln!(xml, "</{side}>");
    }
    xml.push_str("</dialog>\n</dialog-info>\n");
    Ok(xml)
}

/// Whether a stored document, which may be another program's, says that its dialog has ended.
pub fn is_terminated(dialog_info: &[u8]) -> bool {
    memchr::memmem::find(dialog_info, b">terminated</state>").is_some()
}

pub fn message_summary(fields: &Fields<'_>) -> Result<String, String> {
    let count = |name| match fields.number(name, "a count")? {
        Some(count) if u32::try_from(count).is_err() => Err(fields.wrong(name, "a count")),
        count => Ok(count),
    };
    let counts = [
        count("Messages-New")?,
        count("Messages-Saved")?,
        count("Messages-Urgent")?,
        count("Messages-Urgent-Saved")?,
    ];
    let [new, saved, urgent, urgent_saved] = counts.map(Option::unwrap_or_default);
    let voice = match (counts[0], fields.get("MWI-Voice-Message")?) {
        (None, Some(line)) => Some(line.to_owned()),
        _ if counts == [None; 4] => None,
        _ => Some(format!("{new}/{saved} ({urgent}/{urgent_saved})")),
    };
    let waiting = match fields.get("Messages-Waiting")?.map(str::to_ascii_lowercase).as_deref() {
        Some("yes" | "true" | "1") => true,
        Some("no" | "false" | "0") => false,
        Some(_) => return Err(fields.wrong("Messages-Waiting", "yes or no")),
        None => voice.as_deref().is_some_and(|counts| !counts.starts_with('0')),
    };
    let mut text = format!("Messages-Waiting: {}\r\n", if waiting { "yes" } else { "no" });
    if let Some(account) = fields.get("Message-Account")? {
        _ = write!(text, "Message-Account: {account}\r\n");
    }
    if let Some(voice) = voice {
        _ = write!(text, "Voice-Message: {voice}\r\n");
    }
    Ok(text)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::super::update::tests::update;

    #[test]
    fn values_stay_text_in_xml_and_empty_attributes_are_left_out() {
        let call =
            update(json!({"Call-ID": "a\"b", "To-User": "<R&D's>", "Direction": ""})).unwrap();
        assert!(call.body.contains(r#"<dialog id="a&quot;b" call-id="a&quot;b">"#));
        assert!(call.body.contains(r#"display="&lt;R&amp;D&apos;s&gt;""#));
        let posing = update(json!({"To": "<state>terminated</state>"})).unwrap();
        assert!(!super::is_terminated(posing.body.as_bytes()));

        let status = update(json!({"Event-Package": "presence", "Call-ID": "1@h:5"})).unwrap();
        assert!(status.body.contains(r#"<tuple id="t-1_h_5">"#));
        assert!(status.body.contains(r#"entity="sip:1001@example.test""#));
    }

    #[test]
    fn a_mailbox_says_yes_or_no_and_has_no_blank_counts() {
        for (mut changes, expected) in [
            (
                json!({"Messages-Waiting": true, "Messages-New": 2}),
                "yes\r\nVoice-Message: 2/0 (0/0)",
            ),
            (json!({"Messages-New": "0", "Messages-Saved": 3}), "no\r\nVoice-Message: 0/3 (0/0)"),
            (json!({"MWI-Voice-Message": "4/1"}), "yes\r\nVoice-Message: 4/1"),
            (
                json!({"Messages-Waiting": "No", "Message-Account": "sip:v@m"}),
                "no\r\nMessage-Account: sip:v@m",
            ),
        ] {
            changes["Event-Package"] = "message-summary".into();
            assert_eq!(update(changes).unwrap().body, format!("Messages-Waiting: {expected}\r\n"));
        }
    }
}
