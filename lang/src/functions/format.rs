//! `format` and `formatlist`.

use bigdecimal::{BigDecimal, RoundingMode, Zero};

use super::encodings::json;
use super::prelude::*;
use super::strings::characters;

pub(super) const FUNCTIONS: &[Function] = &[
    Function::new("format", &[Text, Nullable], Text, |call| format(call, &call.values().skip(1).collect::<Vec<_>>()))
        .variadic(1),
    Function::new("formatlist", &[Text, Nullable], Texts, formatlist).variadic(1),
];

fn formatlist(call: &Call) -> Outcome {
    let rows = call.values().find(|value| value.has_items()).map_or(1, Value::len);
    if let Some(at) = call.values().position(|value| value.has_items() && value.len() != rows) {
        return Err(call.invalid(at, "all the lists must have the same length"));
    }
    let (mut lines, mut size) = (Vec::new(), Size::default());
    for row in 0..rows {
        let values: Vec<_> = call.values().skip(1).map(|value| value.items().get(row).unwrap_or(value)).collect();
        let line = format(call, &values)?;
        size.add(line.size());
        size.check()?;
        lines.push(line);
    }
    Ok(Value::list(Type::String, lines))
}

/// `%` flags width `.`precision `[`argument`]` letter.
struct Verb<'a> {
    flags: &'a str,
    width: usize,
    precision: Option<usize>,
    argument: Option<usize>,
    letter: char,
}

impl<'a> Verb<'a> {
    /// Reads what follows a `%`.
    fn read(rest: &mut &'a str) -> Option<Verb<'a>> {
        fn take<'a>(rest: &mut &'a str, wanted: &str) -> &'a str {
            let taken;
            (taken, *rest) = rest.split_at(rest.find(|c| !wanted.contains(c)).unwrap_or(rest.len()));
            taken
        }
        let number = |rest: &mut &str| match take(rest, "0123456789") {
            "" => 0,
            digits => digits.parse().unwrap_or(usize::MAX),
        };
        let eat = |rest: &mut &'a str, c: char| rest.strip_prefix(c).map(|after| *rest = after).is_some();
        let (flags, width) = (take(rest, "0#+- "), number(rest));
        let precision = eat(rest, '.').then(|| number(rest));
        let argument =
            if eat(rest, '[') { Some(number(rest).checked_sub(1).filter(|_| eat(rest, ']'))?) } else { None };
        let letter = rest.chars().next().filter(|letter| eat(rest, *letter))?;
        Some(Verb { flags, width, precision, argument, letter })
    }

    fn has(&self, flag: char) -> bool {
        self.flags.contains(flag)
    }

    /// Zeros go between `prefix` and `body`, and spaces outside them.
    fn pad(&self, prefix: &str, body: &str, zeros: bool) -> String {
        let missing =
            if self.width == 0 { 0 } else { self.width.saturating_sub(prefix.len() + characters(body).count()) };
        let fill = if zeros && self.has('0') { "0" } else { " " }.repeat(missing);
        match self.has('-') {
            true => [prefix, body, &fill].concat(),
            false if fill.starts_with('0') => [prefix, &fill, body].concat(),
            false => [&fill, prefix, body].concat(),
        }
    }

    fn sign(&self, number: &Number) -> &'static str {
        match number.is_negative() {
            true => "-",
            false => ["+", " "].into_iter().find(|flag| self.flags.contains(flag)).unwrap_or_default(),
        }
    }

    fn apply(&self, value: &Value) -> Result<String, String> {
        let to = |ty: &Type| match value.convert(ty) {
            Ok(value) if value.is_null() => Err("it can't be null".to_string()),
            converted => converted.map_err(|error| error.message),
        };
        let number = || Ok::<_, String>(to(&Type::Number)?.as_number().cloned().unwrap_or(0.into()));
        Ok(match (self.letter, value.kind()) {
            ('v', Kind::String(text)) if !self.has('#') => self.pad("", text, true),
            ('v', Kind::Number(n)) if !self.has('#') => {
                let sign = if n.is_negative() { "-" } else { "" };
                self.pad("", &format!("{sign}{}", general(&n.decimal().abs(), None)), true)
            }
            ('v', _) => self.pad("", &json(value), true),
            ('t', _) => (to(&Type::Bool)?.as_bool() == Some(true)).to_string(),
            ('s' | 'q', _) => {
                let limit = self.precision.filter(|limit| *limit > 0).unwrap_or(usize::MAX);
                let text: String = characters(to(&Type::String)?.as_str().unwrap_or_default()).take(limit).collect();
                self.pad("", &if self.letter == 'q' { json(&text.into()) } else { text }, true)
            }
            ('b' | 'd' | 'o' | 'x' | 'X', _) => self.integer(&number()?)?,
            ('e' | 'E' | 'f' | 'g' | 'G', _) => self.float(&number()?),
            (other, _) => return Err(format!("there is no verb %{other}")),
        })
    }

    fn integer(&self, number: &Number) -> Result<String, String> {
        let whole = number.whole().ok_or("a whole number is required")?;
        let (radix, prefix) = match self.letter {
            'b' => (2, "0b"),
            'o' => (8, "0"),
            'd' => (10, ""),
            _ => (16, "0x"),
        };
        let is_blank = self.precision == Some(0) && whole.is_zero();
        let digits = if is_blank { String::new() } else { whole.magnitude().to_str_radix(radix) };
        let digits = "0".repeat(self.precision.unwrap_or(0).saturating_sub(digits.len())) + &digits;
        let prefix = [self.sign(number), if self.has('#') { prefix } else { "" }].concat();
        Ok(self.cased(self.pad(&prefix, &digits, self.precision.is_none() && !self.has('-'))))
    }

    fn float(&self, number: &Number) -> String {
        let size = number.decimal().abs();
        let body = match self.letter {
            'f' => fixed(&size, self.precision.unwrap_or(6)),
            'e' | 'E' => scientific(&size, self.precision.unwrap_or(6)),
            _ => general(&size, self.precision),
        };
        self.cased(self.pad(self.sign(number), &body, !self.has('-')))
    }

    fn cased(&self, text: String) -> String {
        if self.letter.is_ascii_uppercase() { text.to_ascii_uppercase() } else { text }
    }
}

fn fixed(size: &BigDecimal, places: usize) -> String {
    let exact = places.min(size.fractional_digit_count().max(0) as usize);
    let point = if exact == 0 && places > 0 { "." } else { "" };
    size.with_scale_round(exact as i64, RoundingMode::HalfEven).to_plain_string() + point + &"0".repeat(places - exact)
}

/// The significant digits, at most `count` of them, and the power of ten of the first.
fn significant(size: &BigDecimal, count: usize) -> (String, i64) {
    let count = (count as u64).min(size.digits()).try_into().unwrap_or(std::num::NonZero::<u64>::MIN);
    let (digits, scale) = size.with_precision_round(count, RoundingMode::HalfEven).normalized().into_bigint_and_scale();
    let digits = digits.to_string();
    let exponent = digits.len() as i64 - 1 - scale;
    (digits, exponent)
}

fn scientific(size: &BigDecimal, places: usize) -> String {
    let (digits, exponent) = significant(size, places + 1);
    let zeros = "0".repeat(places + 1 - digits.len());
    format!("{}{}{}{zeros}e{exponent:+03}", &digits[..1], if places > 0 { "." } else { "" }, &digits[1..])
}

fn general(size: &BigDecimal, precision: Option<usize>) -> String {
    let (digits, exponent) = significant(size, precision.map_or(usize::MAX, |precision| precision.max(1)));
    let threshold = precision.map_or(6, |precision| precision.max(1) as i64);
    match exponent < -4 || exponent >= threshold {
        true => scientific(size, digits.len() - 1),
        false => size.with_scale_round(digits.len() as i64 - 1 - exponent, RoundingMode::HalfEven).to_plain_string(),
    }
}

fn format(call: &Call, values: &[&Value]) -> Result<Value, Stop> {
    let (mut out, mut rest) = (String::new(), call.text(0));
    let (mut next, mut used) = (0, 0);
    while let Some((before, after)) = rest.split_once('%') {
        out.push_str(before);
        rest = after;
        if let Some(after) = rest.strip_prefix('%') {
            out.push('%');
            rest = after;
            continue;
        }
        let verb = Verb::read(&mut rest)
            .ok_or_else(|| call.invalid(0, "a `%` must start a verb such as %s, or be doubled"))?;
        let at = verb.argument.unwrap_or(next);
        let value = values.get(at).ok_or_else(|| call.invalid(0, "it has more verbs than there are values"))?;
        check_string(verb.width.max(verb.precision.unwrap_or(0)).max(value.size().bytes).saturating_add(out.len()))?;
        out.push_str(&verb.apply(value).map_err(|problem| call.quoting(at + 1, problem))?);
        next = at + 1;
        used = used.max(next);
    }
    if used < values.len() {
        return Err(call.invalid(used + 1, "no verb uses this value"));
    }
    Ok(Value::text(out + rest))
}
