//! The filters that hold a Tera template to the limits. [`super::rewrite`] puts in the calls to them.

use std::cell::RefCell;
use std::collections::HashMap;
use std::io;

use tera::{Kwargs, State, Tera, TeraResult, Value};

use crate::Diagnostic;
use crate::limits::{TEMPLATE_BYTES, Turns, VALUE_DEPTH, check_elements, check_string, exceeded};

/// What the name of each of these filters starts with.
pub(super) const PREFIX: &str = "kprov_";

/// The filters whose result, or whose work, can be larger than a few bytes.
pub(super) fn costly() -> impl Iterator<Item = &'static str> {
    let names = "capitalize escape escape_html escape_xml group_by indent join json keys lower newlines_to_br \
                 pairs pluralize replace reverse safe shell sort split str systemd title trim \
                 trim_end trim_start truncate unique upper values wordcount";
    names.split(' ')
}

/// What a value takes besides its text.
const VALUE: usize = 24;
/// How many elements, or bytes, `in` searches in about the time of a loop's turn.
const ELEMENTS_IN_A_TURN: usize = 32;
const BYTES_IN_A_TURN: usize = 1024;

struct Meter {
    turns: Turns,
    built: usize,
    passed: Option<Diagnostic>,
}

thread_local! {
    /// Tera gives a filter no way to reach the rendering's caller.
    static METER: RefCell<Option<Meter>> = const { RefCell::new(None) };
}

/// Also gives the limit that the rendering passed.
pub(super) fn watch<T>(turns: &Turns, render: impl FnOnce() -> T) -> (T, Option<Diagnostic>) {
    METER.set(Some(Meter { turns: turns.clone(), built: 0, passed: None }));
    (render(), METER.take().and_then(|meter| meter.passed))
}

fn metering(step: impl FnOnce(&mut Meter) -> Result<(), Diagnostic>) -> TeraResult<()> {
    METER.with_borrow_mut(|meter| {
        let Some(meter) = meter else { return Ok(()) };
        step(meter).map_err(|limit| tera::Error::message(&meter.passed.insert(limit).message))
    })
}

impl Meter {
    fn add(&mut self, bytes: usize) -> Result<(), Diagnostic> {
        self.built = self.built.saturating_add(bytes);
        let fits = self.built <= TEMPLATE_BYTES;
        if fits { Ok(()) } else { Err(exceeded("all that this template builds", TEMPLATE_BYTES, "bytes")) }
    }

    fn add_value(&mut self, value: &Value, depth: usize) -> Result<(), Diagnostic> {
        if depth > VALUE_DEPTH {
            return Err(exceeded("this value", VALUE_DEPTH, "levels of nesting"));
        }
        let text = value.as_str().map_or(0, str::len);
        check_string(text)?;
        self.add(VALUE + text)?;
        for (key, entry) in value.as_map().into_iter().flatten() {
            self.add(VALUE + key.as_str().map_or(0, str::len))?;
            self.add_value(entry, depth + 1)?;
        }
        value.as_array().unwrap_or_default().iter().try_for_each(|item| self.add_value(item, depth + 1))
    }
}

pub(super) fn register(tera: &mut Tera) {
    tera.register_filter(format!("{PREFIX}value"), |value: Value, _: Kwargs, _: &State| {
        metering(|meter| meter.add_value(&value, 0)).map(|()| value)
    });
    tera.register_filter(format!("{PREFIX}turns"), |value: Value, _: Kwargs, _: &State| {
        metering(|meter| meter.turns.count(value.len().unwrap_or(0))).map(|()| value)
    });
    tera.register_filter(format!("{PREFIX}searched"), |value: Value, _: Kwargs, _: &State| {
        let (elements, bytes) = (value.as_array().map_or(0, <[_]>::len), value.as_str().map_or(0, str::len));
        metering(|meter| meter.turns.count(elements / ELEMENTS_IN_A_TURN + bytes / BYTES_IN_A_TURN)).map(|()| value)
    });
    tera.register_filter(format!("{PREFIX}text"), |bytes: usize, _: Kwargs, _: &State| {
        metering(|meter| meter.add(8 * VALUE + bytes)).map(|()| String::new())
    });
    for name in costly() {
        tera.register_filter(format!("{PREFIX}{name}"), move |value: &Value, arguments: Kwargs, state: &State| {
            metering(|meter| meter.add_value(value, 0).and_then(|()| check_growth(name, value, &arguments)))?;
            let result = match value.as_array() {
                Some(items) if name == "unique" => unique(items),
                _ => state.call_filter(name, value, arguments)?,
            };
            let added = |result: &Value| result.as_str().map_or(result.len().unwrap_or(0) * VALUE, str::len);
            metering(|meter| meter.add(added(&result))).map(|()| result)
        });
    }
}

/// Refuses a result that would be many times the size of what it is made from.
fn check_growth(filter: &str, value: &Value, arguments: &Kwargs) -> Result<(), Diagnostic> {
    let text = value.as_str().unwrap_or_default();
    let argument = |name| arguments.get::<&str>(name).ok().flatten().unwrap_or_default();
    match filter {
        "replace" => check_string(text.matches(argument("from")).count().saturating_mul(argument("to").len())),
        "join" => check_string(value.len().unwrap_or(0).saturating_mul(argument("sep").len())),
        "split" => check_elements(text.matches(argument("pat")).count()),
        "indent" => {
            let width = arguments.get::<usize>("width").ok().flatten().unwrap_or(4).min(1000);
            check_string(text.matches('\n').count() * width)
        }
        _ => Ok(()),
    }
}

/// Tera's own compares each element with every other.
fn unique(items: &[Value]) -> Value {
    let mut seen: HashMap<String, Vec<&Value>> = HashMap::new();
    let mut is_new = |item| {
        let alike = seen.entry(outline(item)).or_default();
        let new = !alike.contains(&item);
        alike.extend(new.then_some(item));
        new
    };
    items.iter().filter(|item| is_new(item)).cloned().collect::<Vec<_>>().into()
}

/// A text that equal values share.
fn outline(value: &Value) -> String {
    let entries = value.as_map().into_iter().flat_map(|map| map.values());
    let mut parts: Vec<_> = entries.chain(value.as_array().unwrap_or_default()).map(outline).collect();
    parts.sort();
    parts.extend(value.as_str().map(String::from).or_else(|| value.as_f64().map(|number| (number + 0.0).to_string())));
    parts.join(",")
}

/// The rendered text, which refuses to grow past the limit on a string.
#[derive(Default)]
pub(super) struct Output(pub Vec<u8>);

impl io::Write for Output {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if let Err(limit) = check_string(self.0.len() + bytes.len()) {
            metering(|_| Err(limit)).map_err(|error| io::Error::other(error.to_string()))?;
        }
        self.0.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
