//! Passwords and tokens, and the forms in which they are kept.

use argon2::{Argon2, PasswordHash, PasswordHasher, PasswordVerifier};
use base64::Engine;
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD};
use ring::digest::{self, SHA256, SHA512};
use ring::rand::SystemRandom;
use subtle::ConstantTimeEq;

/// It tells a token from other secrets, here and to scanners of leaked ones.
pub(super) const TOKEN_PREFIX: &str = "weir_";
/// RabbitMQ's hashes are kept as they were imported: this, then their Base64.
pub const RABBITMQ_HASH_PREFIX: &str = "$rabbitmq$";

pub(super) type Digest = [u8; 32];

pub(super) fn random() -> [u8; 32] {
    let bytes = ring::rand::generate(&SystemRandom::new());
    bytes.expect("the operating system gives random bytes").expose()
}

/// Too long to guess, so that a plain digest is enough to keep it by.
pub(super) fn new_token() -> String {
    format!("{TOKEN_PREFIX}{}", text(&random()))
}

/// Whether it has a token's form.
pub(crate) fn is_token(text: &str) -> bool {
    let bytes = text.strip_prefix(TOKEN_PREFIX).map(|rest| BASE64_URL_SAFE_NO_PAD.decode(rest));
    bytes.is_some_and(|bytes| bytes.is_ok_and(|bytes| bytes.len() == size_of::<Digest>()))
}

pub(super) fn text(bytes: &[u8]) -> String {
    BASE64_URL_SAFE_NO_PAD.encode(bytes)
}

pub(super) fn digest(parts: &[&[u8]]) -> Digest {
    let (mut context, mut out) = (digest::Context::new(&SHA256), Digest::default());
    for part in parts {
        context.update(&(part.len() as u64).to_le_bytes());
        context.update(part);
    }
    out.copy_from_slice(context.finish().as_ref());
    out
}

/// Argon2id. It takes 19 MiB and tens of milliseconds.
pub(super) fn hash(password: &[u8]) -> Option<String> {
    Some(Argon2::default().hash_password_with_salt(password, &random()[..16]).ok()?.to_string())
}

enum Hash {
    Argon2(Box<PasswordHash>),
    /// Four bytes of salt, then the digest of them and the password.
    Rabbitmq(&'static digest::Algorithm, Vec<u8>),
}

fn parse(hash: &str) -> Option<Hash> {
    if let Some(encoded) = hash.strip_prefix(RABBITMQ_HASH_PREFIX) {
        let bytes = BASE64_STANDARD.decode(encoded).ok()?;
        let kind = [&SHA256, &SHA512].into_iter().find(|kind| 4 + kind.output_len() == bytes.len());
        return Some(Hash::Rabbitmq(kind?, bytes));
    }
    let parsed = PasswordHash::new(hash).ok().filter(|_| hash.starts_with("$argon2"))?;
    let cost = argon2::Params::try_from(&parsed).ok()?;
    (cost.m_cost() <= 256 << 10 && cost.t_cost() <= 16).then(|| Hash::Argon2(parsed.into()))
}

pub(super) fn is_hash(hash: &str) -> bool {
    parse(hash).is_some()
}

pub(super) fn verify(password: &[u8], hash: &str) -> bool {
    match parse(hash) {
        Some(Hash::Argon2(hash)) => Argon2::default().verify_password(password, &*hash).is_ok(),
        Some(Hash::Rabbitmq(kind, bytes)) => {
            let (salt, wanted) = bytes.split_at(4);
            digest::digest(kind, &[salt, password].concat()).as_ref().ct_eq(wanted).into()
        }
        None => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_hash_admits_its_password_alone() {
        // Python's hashlib made this one, with the salt 908dc60a.
        let imported = "$rabbitmq$kI3GCqW5JLMJa4iX1lo7X4D6XbYqlLgxIs30+P6tENUV2POR";
        let own = hash(b"test12").unwrap();
        assert_ne!(own, hash(b"test12").unwrap());
        for hash in [&own, imported] {
            assert!(verify(b"test12", hash) && !verify(b"test13", hash), "{hash}");
        }
        for bad in ["", "test12", "$rabbitmq$AAAA", &own.replace("m=19456", "m=99999999")] {
            assert!(!is_hash(bad) && !verify(b"test12", bad), "{bad}");
        }
    }
}
