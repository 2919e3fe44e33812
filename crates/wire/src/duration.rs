//! Durations as flags spell them: `250ms`, `1.5s`, `1h30m`.

use std::time::Duration;

pub fn parse(text: &str) -> Result<Duration, String> {
    // Go lets zero, and only zero, go without a unit.
    if text == "0" {
        return Ok(Duration::ZERO);
    }
    text.parse::<jiff::SignedDuration>()
        .and_then(Duration::try_from)
        .map_err(|_| format!("{text:?} is not a duration such as 250ms, 30s or 1h30m"))
}

/// For an interval or a timeout. Anything much longer than a century would overflow the clock.
pub fn parse_positive(text: &str) -> Result<Duration, String> {
    let time = parse(text)?;
    let usable = !time.is_zero() && time <= Duration::from_hours(100 * 365 * 24);
    if usable { Ok(time) } else { Err("it must be above zero and within 100 years".into()) }
}

/// For serde: a duration as Go writes one in JSON.
pub fn nanos<S: serde::Serializer>(time: &Duration, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_u64(time.as_nanos().try_into().unwrap_or(u64::MAX))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_go_durations() {
        for (text, micros) in [
            ("0", 0),
            ("0s", 0),
            ("15us", 15),
            ("15µs", 15),
            ("250ms", 250_000),
            ("1.5s", 1_500_000),
            ("15m0s", 900_000_000),
            ("1h30m", 5_400_000_000),
        ] {
            assert_eq!(parse(text), Ok(Duration::from_micros(micros)), "{text}");
        }
        for text in ["", "30", "-1s", "soon"] {
            assert!(parse(text).is_err(), "{text}");
        }
    }
}
