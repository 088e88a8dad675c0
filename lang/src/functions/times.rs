//! Functions on times, which are strings in RFC 3339.

use jiff::civil::DateTime;
use jiff::tz::Offset;
use jiff::{SignedDuration, Timestamp};

use super::prelude::*;

pub(super) const FUNCTIONS: &[Function] = &[
    Function::new("formatdate", &[Text, Text], Text, formatdate),
    Function::new("plantimestamp", &[], Text, |call| utc(call.run.env.now)),
    Function::new("timeadd", &[Text, Text], Text, timeadd),
    Function::new("timecmp", &[Text, Text], Num, timecmp),
    Function::new("timestamp", &[], Text, |call| call.at_apply().and_then(|()| utc(Timestamp::now()))),
];

/// A time as it was written: on a clock that is so many minutes ahead of UTC.
pub(super) struct Time {
    clock: DateTime,
    ahead: i64,
}

impl Time {
    pub fn parse(text: &str) -> Option<Time> {
        let fits = |text: &str, shape: &str| {
            text.len() == shape.len()
                && text.bytes().zip(shape.bytes()).all(|(b, s)| if s == b'0' { b.is_ascii_digit() } else { b == s })
        };
        let (seconds, rest) =
            text.split_at_checked(19).filter(|(start, _)| fits(start, "0000-00-00T00:00:00") && &start[17..] < "60")?;
        let (fraction, zone) = rest.split_at(rest.find(['Z', '+', '-'])?);
        let ahead = match zone.split_at(1) {
            ("Z", "") => 0,
            (sign @ ("+" | "-"), offset) if fits(offset, "00:00") && offset < "24" && &offset[3..] < "60" => {
                (offset[..2].parse::<i64>().ok()? * 60 + offset[3..].parse::<i64>().ok()?)
                    * if sign == "-" { -1 } else { 1 }
            }
            _ => return None,
        };
        let digits = if fraction.is_empty() { "0" } else { fraction.strip_prefix('.')? };
        let digits = Some(digits).filter(|digits| digits.bytes().all(|b| b.is_ascii_digit()))?;
        Some(Time { clock: format!("{seconds}.{digits:.9}").parse().ok()?, ahead })
    }

    fn argument(call: &Call, at: usize) -> Result<Time, Stop> {
        let invalid =
            || call.invalid(at, format_args!("{} is not a time such as 2030-01-31T12:00:00Z", call.value(at)));
        Time::parse(call.text(at)).ok_or_else(invalid)
    }

    fn offset(&self, separator: &str) -> String {
        let (sign, minutes) = (if self.ahead < 0 { '-' } else { '+' }, self.ahead.abs());
        format!("{sign}{:02}{separator}{:02}", minutes / 60, minutes % 60)
    }

    fn zone(&self, utc: &str, separator: &str) -> String {
        if self.ahead == 0 { utc.into() } else { self.offset(separator) }
    }

    pub fn outcome(&self) -> Outcome {
        text(format!("{}{}", self.clock.strftime("%Y-%m-%dT%H:%M:%S"), self.zone("Z", ":")))
    }

    fn field(&self, verb: &str) -> Option<String> {
        let specifier = match verb {
            "YYYY" => "%Y",
            "YY" => return Some(format!("{:02}", self.clock.year() % 100)),
            "MMMM" => "%B",
            "MMM" => "%b",
            "MM" => "%m",
            "M" => "%-m",
            "DD" => "%d",
            "D" => "%-d",
            "EEEE" => "%A",
            "EEE" => "%a",
            "hh" => "%H",
            "h" => "%-H",
            "HH" => "%I",
            "H" => "%-I",
            "AA" => "%p",
            "aa" => "%P",
            "mm" => "%M",
            "m" => "%-M",
            "ss" => "%S",
            "s" => "%-S",
            "ZZZZZ" => return Some(self.offset(":")),
            "ZZZZ" => return Some(self.offset("")),
            "ZZZ" => return Some(self.zone("UTC", "")),
            "Z" => return Some(self.zone("Z", ":")),
            _ => return None,
        };
        Some(self.clock.strftime(specifier).to_string())
    }
}

fn utc(instant: Timestamp) -> Outcome {
    Time { clock: Offset::UTC.to_datetime(instant), ahead: 0 }.outcome()
}

/// Go's notation: `-1h30m`, `1.5s`.
fn duration(text: &str) -> Option<SignedDuration> {
    let mut rest = text.strip_prefix(['+', '-']).unwrap_or(text);
    if rest == "0" {
        return Some(SignedDuration::ZERO);
    }
    let numeric = |c: char| c.is_ascii_digit() || c == '.';
    let mut total = 0i64;
    loop {
        let (amount, after) = rest.split_at(rest.find(|c| !numeric(c))?);
        let unit;
        (unit, rest) = after.split_at(after.find(numeric).unwrap_or(after.len()));
        let nanoseconds: i64 = match unit {
            "ns" => 1,
            "us" | "µs" | "μs" => 1_000,
            "ms" => 1_000_000,
            "s" => 1_000_000_000,
            "m" => 60_000_000_000,
            "h" => 3_600_000_000_000,
            _ => return None,
        };
        let part = Number::parse(amount)?.times(&nanoseconds.into()).ok()?;
        total = total.checked_add(part.rounded(bigdecimal::RoundingMode::Down).as_i64()?)?;
        if rest.is_empty() {
            return Some(SignedDuration::from_nanos(if text.starts_with('-') { -total } else { total }));
        }
    }
}

fn timeadd(call: &Call) -> Outcome {
    let time = Time::argument(call, 0)?;
    let invalid =
        || call.invalid(1, format_args!("{} is not a duration such as 1h30m; the largest unit is h", call.value(1)));
    let clock = time.clock.checked_add(duration(call.text(1)).ok_or_else(invalid)?);
    Time { clock: clock.map_err(|_| call.invalid(1, "the result is past the year 9999"))?, ..time }.outcome()
}

fn timecmp(call: &Call) -> Outcome {
    let (a, b) = (Time::argument(call, 0)?, Time::argument(call, 1)?);
    Ok(i64::from((a.clock.duration_since(b.clock) - SignedDuration::from_mins(a.ahead - b.ahead)).signum()).into())
}

fn formatdate(call: &Call) -> Outcome {
    let time = Time::argument(call, 1)?;
    let (mut out, mut rest, mut quoted) = (String::new(), call.text(0), false);
    while let Some(c) = rest.chars().next() {
        let mut length = c.len_utf8();
        if rest.starts_with("''") {
            out.push('\'');
            length = 2;
        } else if c == '\'' {
            quoted = !quoted;
        } else if quoted || !c.is_ascii_alphabetic() {
            out.push(c);
        } else {
            length = rest.len() - rest.trim_start_matches(c).len();
            let verb = &rest[..length];
            let unknown =
                || call.quoting(0, format_args!("`{verb}` is not a part of a date; put literal text in single quotes"));
            out.push_str(&time.field(verb).ok_or_else(unknown)?);
        }
        rest = &rest[length..];
    }
    if quoted { Err(call.invalid(0, "a single quote is never closed")) } else { text(out) }
}
