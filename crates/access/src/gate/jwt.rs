//! JSON Web Tokens, checked against one key.

use std::time::{Duration, Instant, SystemTime};

use clap::ValueEnum;
use jsonwebtoken::errors::ErrorKind;
use jsonwebtoken::{Algorithm, DecodingKey, Validation};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Denial, Login};
use crate::pass::Holder;
use crate::{Grant, Pass};

#[derive(Clone)]
pub struct Jwt {
    key: DecodingKey,
    validation: Validation,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum, Serialize)]
#[value(rename_all = "UPPER")]
#[serde(rename_all = "UPPERCASE")]
pub enum JwtAlgorithm {
    Hs256,
    Hs384,
    Hs512,
    Rs256,
    Rs384,
    Rs512,
    Es256,
    Es384,
}

#[derive(Deserialize)]
struct Claims {
    exp: Option<f64>,
    #[serde(default)]
    sub: Value,
    /// Without it, a token allows everything, as in KubeMQ.
    weir_grants: Option<Vec<Grant>>,
}

impl Jwt {
    pub fn new(algorithm: JwtAlgorithm, key: &str) -> Result<Self, String> {
        use JwtAlgorithm::*;
        let (secret, is_pem) = (key.trim_ascii(), key.contains("-----BEGIN"));
        let key = match algorithm {
            // Anyone who had the public key could sign with it.
            Hs256 | Hs384 | Hs512 if is_pem => {
                return Err(
                    "it is a PEM key; name its algorithm with --kubemq-jwt-algorithm".into()
                );
            }
            Hs256 | Hs384 | Hs512 if secret.is_empty() => return Err("it is empty".into()),
            Hs256 | Hs384 | Hs512 => DecodingKey::from_secret(secret.as_bytes()),
            _ if key.contains("PRIVATE KEY") => {
                return Err("it is a private key; give the public one".into());
            }
            Rs256 | Rs384 | Rs512 => DecodingKey::from_rsa_pem(key.as_bytes()),
            Es256 | Es384 => DecodingKey::from_ec_pem(key.as_bytes()),
        };
        let name = format!("{algorithm:?}").to_uppercase();
        let algorithm = name.parse::<Algorithm>().map_err(|why| why.to_string())?;
        // A key on the wrong curve shows only when it is used.
        let key = key
            .and_then(|key| jsonwebtoken::crypto::verify("", b"", &key, algorithm).map(|_| key))
            .map_err(|why| format!("it is not a PEM public key for {name}: {why}"))?;
        let mut validation = Validation::new(algorithm);
        validation.required_spec_claims.clear();
        (validation.validate_aud, validation.validate_nbf, validation.leeway) = (false, true, 0);
        Ok(Self { key, validation })
    }

    pub(super) fn may_be(secret: &[u8]) -> bool {
        secret.iter().filter(|&&byte| byte == b'.').count() == 2
    }

    pub(super) fn check(&self, login: &Login) -> Result<Pass, Denial> {
        /// For a token that never expires, so that what is remembered of it does.
        const LONGEST: Duration = Duration::from_secs(3600);
        let refusal = |why: jsonwebtoken::errors::Error| {
            let why = match why.kind() {
                // The parser's own message may quote the secret.
                ErrorKind::Json(_) => "its header or claims cannot be read".into(),
                _ => why.to_string(),
            };
            Denial::Wrong(format!("the token is refused: {why}"))
        };
        let decoded = jsonwebtoken::decode::<Claims>(&login.secret, &self.key, &self.validation);
        let Claims { exp, sub, weir_grants } = decoded.map_err(refusal)?.claims;
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs_f64();
        // The library counts whole seconds, and so admits a token for one past its end.
        if exp.is_some_and(|exp| exp <= now) {
            return Err(refusal(ErrorKind::ExpiredSignature.into()));
        }
        let left = exp
            .map_or(LONGEST, |exp| Duration::from_secs_f64((exp - now).min(LONGEST.as_secs_f64())));
        let user = sub.as_str().unwrap_or_default();
        let holder = Holder::new(Some(user), weir_grants.unwrap_or_else(Grant::everything));
        let renewal = Some((Instant::now() + left, login.clone()));
        Ok(Holder { renewal, by_jwt: true, ..holder }.into())
    }
}
