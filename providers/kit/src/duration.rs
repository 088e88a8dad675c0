//! Durations as configurations write them: `"30s"`, `"5m"`, `"1h30m"`.

use std::time::Duration;

use anyhow::{Context as _, Result};
use kprov_contract::dynamic::Draft;
use kprov_lang::{Diagnostic, Value};

const LONGEST: Duration = Duration::from_secs(30 * 24 * 3600);

pub fn parse(text: &str) -> Result<Duration> {
    let parsed = text.trim().parse::<jiff::SignedDuration>().ok().and_then(|signed| Duration::try_from(signed).ok());
    parsed
        .filter(|duration| *duration <= LONGEST)
        .with_context(|| format!("{text:?} is not a duration such as \"30s\", \"5m\" or \"1h30m\", up to \"720h\""))
}

/// The duration in an attribute that has a default.
pub fn of(object: &Value, attribute: &str) -> Result<Duration> {
    parse(object.attr(attribute).as_str().with_context(|| format!("`{attribute}` is not set"))?)
}

/// Refuses an argument that is known and is no duration.
pub fn validate(draft: &Draft, attribute: &str) -> Result<(), Diagnostic> {
    match draft.get(attribute).as_str().map(parse) {
        Some(Err(error)) => Err(draft.invalid(attribute, error.to_string())),
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_units_and_refuses_the_rest() {
        for (text, millis) in [("250ms", 250), ("0s", 0), ("5m", 300_000), ("1h30m", 5_400_000), ("1.5s", 1500)] {
            assert_eq!(parse(text).unwrap(), Duration::from_millis(millis), "{text}");
        }
        for text in ["", "5", "-1s", "soon", "721h", "99999999999999999999h"] {
            assert!(parse(text).is_err(), "{text}");
        }
    }
}
