//! JWT authentication: each call's `authorization` is checked against one key.

use std::time::{Duration, SystemTime};

use hyper::header::HeaderValue;
use jsonwebtoken::{Algorithm, DecodingKey, Validation};
use parking_lot::Mutex;
use serde::Deserialize;

use crate::error::{Error, Result};
use crate::options::JwtAlgorithm;

pub(crate) struct Jwt {
    key: DecodingKey,
    validation: Validation,
}

#[derive(Deserialize)]
struct Claims {
    exp: Option<f64>,
}

/// A connection's last good token and when it ends. A signature costs far more than a call.
#[derive(Default)]
pub(crate) struct Pass(Mutex<Option<(HeaderValue, Duration)>>);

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

    pub fn check(&self, header: Option<&HeaderValue>, pass: &Pass) -> Result<()> {
        let header = header.ok_or_else(|| Error::Token("no token was sent".into()))?;
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        if pass.0.lock().as_ref().is_some_and(|(good, until)| good == header && now < *until) {
            return Ok(());
        }
        let token = header.as_bytes().strip_prefix(b"Bearer ").unwrap_or(header.as_bytes());
        let decoded = jsonwebtoken::decode::<Claims>(token, &self.key, &self.validation);
        let Claims { exp } =
            decoded.map_err(|why| Error::Token(format!("the token is refused: {why}")))?.claims;
        let until =
            exp.map_or(Duration::MAX, |exp| Duration::try_from_secs_f64(exp).unwrap_or_default());
        *pass.0.lock() = Some((header.clone(), until));
        Ok(())
    }
}
