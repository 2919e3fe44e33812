//! `publish_url`: where PUBLISH requests go.

use std::fmt;

use percent_encoding::percent_decode_str;
use reqwest::Url;

const FORM: &str = "give sip:[USER:PASSWORD@]HOST[:PORT][;transport=udp|tcp]";

#[derive(Clone)]
pub struct Target {
    /// `HOST:PORT`
    pub address: String,
    pub tcp: bool,
    /// A user and password, for digest authentication.
    pub login: Option<(String, String)>,
}

impl Target {
    /// Errors do not repeat the URL.
    pub fn parse(text: &str) -> Result<Self, &'static str> {
        let (scheme, rest) = text.split_once(':').ok_or(FORM)?;
        if !scheme.eq_ignore_ascii_case("sip") {
            return Err(FORM);
        }
        let (login, place) = rest.trim_start_matches('/').rsplit_once('@').unzip();
        let place = place.unwrap_or(rest.trim_start_matches('/'));
        let (address, parameter) = place.split_once(';').unwrap_or((place, "transport=udp"));
        let tcp = match parameter.to_ascii_lowercase().as_str() {
            "transport=udp" => false,
            "transport=tcp" => true,
            _ => return Err(FORM),
        };
        let url = Url::parse(&format!("sip://{address}")).map_err(|_| FORM)?;
        let host = url
            .host_str()
            .filter(|_| url.path().is_empty() && url.query().is_none())
            .ok_or(FORM)?;
        let decoded = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let login = login.map(|login| login.split_once(':').ok_or(FORM)).transpose()?;
        let login = login.map(|(user, password)| (decoded(user), decoded(password)));
        if login.as_ref().is_some_and(|(user, _)| user.contains(char::is_control)) {
            return Err(FORM);
        }
        Ok(Self { address: format!("{host}:{}", url.port().unwrap_or(5060)), tcp, login })
    }
}

/// With no password.
impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "sip:{}{}", self.address, if self.tcp { ";transport=tcp" } else { "" })
    }
}
