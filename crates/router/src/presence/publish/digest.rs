//! Answering a server's challenge: digest authentication with MD5 (RFC 3261, section 22.4).

use md5::{Digest, Md5};

/// The value of an `Authorization` header, or `None` for a challenge of another kind.
pub fn answer(
    challenge: &str,
    (user, password): &(String, String),
    method: &str,
    uri: &str,
    cnonce: &str,
) -> Option<String> {
    let (scheme, list) = challenge.split_once(' ')?;
    let parameters = parameters(list);
    let get = |name: &str| {
        parameters
            .iter()
            .find(|(other, _)| other.eq_ignore_ascii_case(name))
            .map(|(_, value)| &**value)
    };
    let is_md5 = get("algorithm").is_none_or(|name| name.eq_ignore_ascii_case("MD5"));
    if !scheme.eq_ignore_ascii_case("Digest") || !is_md5 {
        return None;
    }
    let (realm, nonce) = (get("realm")?, get("nonce")?);
    let (secret, request) = (md5(&[user, realm, password]), md5(&[method, uri]));
    let mut quoted = vec![("username", &**user), ("realm", realm), ("nonce", nonce), ("uri", uri)];
    quoted.extend(get("opaque").map(|opaque| ("opaque", opaque)));
    let (response, bare) = match get("qop") {
        None => (md5(&[&secret, nonce, &request]), ""),
        Some(offered) => {
            offered.split(',').find(|qop| qop.trim() == "auth")?;
            quoted.push(("cnonce", cnonce));
            (
                md5(&[&secret, nonce, "00000001", cnonce, "auth", &request]),
                ", qop=auth, nc=00000001",
            )
        }
    };
    quoted.push(("response", &response));
    let escaped = |value: &str| value.replace('\\', r"\\").replace('"', "\\\"");
    let quoted: Vec<_> =
        quoted.iter().map(|(name, value)| format!("{name}=\"{}\"", escaped(value))).collect();
    Some(format!("Digest {}, algorithm=MD5{bare}", quoted.join(", ")))
}

fn md5(parts: &[&str]) -> String {
    format!("{:032x}", u128::from_be_bytes(Md5::digest(parts.join(":")).into()))
}

/// Of `a="b, c", d=e`.
fn parameters(list: &str) -> Vec<(String, String)> {
    let (mut items, mut item) = (Vec::new(), String::new());
    let (mut characters, mut quoted) = (list.chars(), false);
    while let Some(character) = characters.next() {
        match character {
            '"' => quoted = !quoted,
            '\\' if quoted => item.extend(characters.next()),
            ',' if !quoted => items.push(std::mem::take(&mut item)),
            _ => item.push(character),
        }
    }
    items.push(item);
    let pairs = items.iter().filter_map(|item| item.split_once('='));
    pairs.map(|(name, value)| (name.trim().into(), value.trim().into())).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn it_gives_the_response_of_rfc_2617s_example() {
        let challenge = r#"Digest realm="testrealm@host.com", qop="auth,auth-int", nonce="dcd98b7102dd2f0e8b11d0f600bfb0c093""#;
        let login = ("Mufasa".into(), "Circle Of Life".into());
        let answer =
            super::answer(challenge, &login, "GET", "/dir/index.html", "0a4f113b").unwrap();
        assert!(answer.contains(r#"response="6629fae49393a05397450978507c4ef1""#), "{answer}");
    }
}
