//! The difference between two values, laid out as Terraform does.

use kprov_contract::IDENTIFYING;
use kprov_lang::{Path, SENSITIVE, Step};

use super::edits::edits;
use super::{count, value};
use crate::prelude::*;

/// Unchanged lines or elements shown on each side of a change.
const CONTEXT: usize = 2;

/// A text of this many bytes is long enough to be printed only once.
const LONG: usize = 256;

#[derive(Clone, Copy, PartialEq)]
enum Mark {
    Add,
    Remove,
    Change,
    Keep,
}

pub fn symbol(text: &str) -> String {
    let paint = |c| match c {
        '+' => style(c).green(),
        '-' => style(c).red(),
        '~' => style(c).yellow(),
        '<' | '=' | '?' => style(c).cyan(),
        _ => style(c),
    };
    text.chars().map(|c| paint(c).to_string()).collect()
}

/// The long texts that a plan has printed whole, so that it prints each of them once.
#[derive(Default)]
pub struct Printed {
    /// The resource whose attributes come next.
    pub subject: String,
    /// By the text: where it was printed.
    places: HashMap<Str, String>,
}

/// The attributes of a resource, one level in. Null ones are left out.
pub fn attributes(out: &mut String, sides: [Option<&Value>; 2], forcing: &[Path], printed: Option<&mut Printed>) {
    let mut diff = Diff { out, forcing, path: Path::new(), depth: 1, printed };
    if sides.into_iter().flatten().any(|object| object.marks().sensitive) {
        return diff.line(Mark::Keep, SENSITIVE);
    }
    diff.entries(sides[0], sides[1], true);
}

pub fn output(out: &mut String, label: &str, before: Option<&Value>, after: Option<&Value>) {
    let mut diff = Diff { out, forcing: &[], path: Path::new(), depth: 0, printed: None };
    diff.value(&format!("{label} = "), before, after, "");
}

struct Diff<'a> {
    out: &'a mut String,
    forcing: &'a [Path],
    path: Path,
    depth: usize,
    printed: Option<&'a mut Printed>,
}

#[derive(Clone, Copy, PartialEq)]
enum Form {
    Scalar,
    Text,
    Sequence,
    Entries,
}

fn form(value: &Value) -> Form {
    match value.kind() {
        Kind::String(_) => Form::Text,
        Kind::Tuple(_) | Kind::List(_) | Kind::Set(_) => Form::Sequence,
        Kind::Object(_) | Kind::Map(_) => Form::Entries,
        _ => Form::Scalar,
    }
}

fn is_one_line(value: &Value) -> bool {
    let is_heredoc = value.as_str().is_some_and(|text| text.trim_end().contains('\n'));
    value.items().is_empty() && value.entries().is_empty() && !is_heredoc
}

fn holds_secret(value: &Value) -> bool {
    value.deep_marks().sensitive
}

impl Diff<'_> {
    fn line(&mut self, mark: Mark, text: &str) {
        let sign = match mark {
            Mark::Add => "+",
            Mark::Remove => "-",
            Mark::Change => "~",
            Mark::Keep => " ",
        };
        self.out.extend(std::iter::repeat_n("    ", self.depth));
        let painted = console::colors_enabled().then(|| symbol(sign));
        self.out.extend(["  ", painted.as_deref().unwrap_or(sign), " ", text, "\n"]);
    }

    /// Where this long text has been printed. If it hasn't, it is about to be, here.
    fn printed_at(&mut self, value: &Value) -> Option<String> {
        let (Kind::String(text), [Step::Key(name)]) = (value.kind(), &self.path[..]) else { return None };
        let printed = self.printed.as_mut().filter(|_| text.len() >= LONG)?;
        let place = printed.places.get(text).cloned();
        if place.is_none() {
            printed.places.insert(text.clone(), format!("{}.{name}", printed.subject));
        }
        place
    }

    fn hidden(&mut self, number: usize, noun: &str) {
        if number > 0 {
            let text = format!("# ({} hidden)", count(number, &format!("unchanged {noun}")));
            self.line(Mark::Keep, &style(text).dim().to_string());
        }
    }

    /// With `whole`, nothing inside this place gets a line of its own.
    fn forces(&self, whole: bool) -> String {
        let forces =
            self.forcing.iter().any(|path| if whole { path.starts_with(&self.path) } else { *path == self.path });
        if forces { format!(" {}", style("# forces replacement").red()) } else { String::new() }
    }

    fn value(&mut self, label: &str, before: Option<&Value>, after: Option<&Value>, end: &str) {
        let (mark, sample) = match (before, after) {
            (None, None) => return,
            (None, Some(after)) => (Mark::Add, after),
            (Some(before), None) => (Mark::Remove, before),
            (Some(before), Some(after)) => (if before == after { Mark::Keep } else { Mark::Change }, after),
        };
        let sides = || [before, after].into_iter().flatten();
        let alike = sides().all(|side| form(side) == form(sample));
        // A secret on one side may be in the clear on the other, so the two are hidden together.
        // Where places cannot be paired up, that means all of both.
        let pairable = before.zip(after).is_none_or(|(old, new)| {
            let in_step = || old.items().len() == new.items().len() && old.sensitive_paths() == new.sensitive_paths();
            alike && !matches!(new.kind(), Kind::Set(_)) && (form(new) != Form::Sequence || in_step())
        });
        if sides().any(|side| side.marks().sensitive || (!pairable && holds_secret(side))) {
            return self.line(mark, &format!("{label}{SENSITIVE}{end}{}", self.forces(true)));
        }
        if mark != Mark::Change
            && let Some(place) = self.printed_at(sample)
        {
            return self.line(mark, &format!("{label}(the same as {place}){end}{}", self.forces(true)));
        }
        if sides().all(is_one_line) {
            let text = match before {
                Some(old) if mark == Mark::Change => format!("{} -> {}", value::inline(old), value::inline(sample)),
                _ => value::inline(sample),
            };
            return self.line(mark, &format!("{label}{text}{end}{}", self.forces(true)));
        }
        match before {
            Some(old) if !alike && is_one_line(sample) => {
                self.nested(mark, label, (Some(old), None), old, &format!(" -> {}{end}", value::inline(sample)));
            }
            Some(_) if !alike => {
                self.value(label, before, None, end);
                self.value(label, None, after, end);
            }
            _ => self.nested(mark, label, (before, after), sample, end),
        }
    }

    fn nested(&mut self, mark: Mark, label: &str, sides: (Option<&Value>, Option<&Value>), sample: &Value, end: &str) {
        let (before, after) = sides;
        let (open, close) = match form(sample) {
            Form::Entries => ("{", "}"),
            Form::Sequence => ("[", "]"),
            Form::Text | Form::Scalar => ("<<-EOT", "EOT"),
        };
        self.line(mark, &format!("{label}{open}{}", self.forces(false)));
        self.depth += 1;
        match form(sample) {
            Form::Entries => self.entries(before, after, matches!(sample.kind(), Kind::Object(_)) && self.depth > 1),
            Form::Sequence => self.items(before.map_or(&[], Value::items), after.map_or(&[], Value::items)),
            Form::Text | Form::Scalar => self.text(before.and_then(Value::as_str), after.and_then(Value::as_str)),
        }
        self.depth -= 1;
        self.line(Mark::Keep, &format!("{close}{end}"));
    }

    fn child(&mut self, step: Step, label: &str, before: Option<&Value>, after: Option<&Value>, end: &str) {
        self.path.push(step);
        self.value(label, before, after, end);
        self.path.pop();
    }

    fn entries(&mut self, before: Option<&Value>, after: Option<&Value>, null_is_absent: bool) {
        let names: BTreeSet<_> =
            [before, after].into_iter().flatten().flat_map(Value::entries).map(|(k, _)| k).collect();
        let (mut shown, mut hidden) = (Vec::new(), 0);
        for name in names {
            let both = [before, after].map(|side| side?.get(name));
            let changed_nullness =
                matches!(both, [Some(v), None] | [None, Some(v)] if v.is_null() && before.and(after).is_some());
            let [old, new] = both.map(|value| value.filter(|v| !v.is_null() || !null_is_absent || changed_nullness));
            if old != new || (old.is_some() && self.path.is_empty() && IDENTIFYING.contains(&&**name)) {
                shown.push((name, value::key(name), old, new));
            } else if old.is_some() {
                hidden += 1;
            }
        }
        let width = shown.iter().map(|(_, key, ..)| key.chars().count()).max().unwrap_or(0).min(40);
        for (name, key, old, new) in shown {
            self.child(Step::Key(name.clone()), &format!("{key:width$} = "), old, new, "");
        }
        self.hidden(hidden, "attribute");
    }

    fn items(&mut self, before: &[Value], after: &[Value]) {
        if before.len() == after.len() && before.iter().chain(after).any(holds_secret) {
            for (i, (old, new)) in before.iter().zip(after).enumerate() {
                self.child(Step::Index(i), "", Some(old), Some(new), ",");
            }
            return;
        }
        let texts = |items: &[Value]| items.iter().map(value::inline).collect::<Vec<_>>();
        let edits = edits(&texts(before), &texts(after));
        for (number, edit) in edits.iter().enumerate() {
            let (old, new) = (edit.old.clone(), edit.new.clone());
            let pairs = old.len() == new.len() && before[old.clone()].iter().all(|item| form(item) == Form::Entries);
            if edit.same {
                self.context(&after[new], number, edits.len(), "element", |diff, item| {
                    diff.line(Mark::Keep, &format!("{},", summary(item)));
                });
            } else if pairs {
                old.zip(new).for_each(|(o, n)| self.child(Step::Index(n), "", Some(&before[o]), Some(&after[n]), ","));
            } else {
                old.for_each(|o| self.child(Step::Index(o), "", Some(&before[o]), None, ","));
                new.for_each(|n| self.child(Step::Index(n), "", None, Some(&after[n]), ","));
            }
        }
    }

    fn text(&mut self, before: Option<&str>, after: Option<&str>) {
        let [old, new] = [before, after].map(|text| text.unwrap_or("").split_inclusive('\n').collect::<Vec<_>>());
        let endings_differ = before.zip(after).is_some_and(|(old, new)| old.ends_with('\n') != new.ends_with('\n'));
        let show = |diff: &mut Diff, mark, line: &str| {
            let note = if endings_differ && !line.ends_with('\n') { " # (no newline at the end)" } else { "" };
            diff.line(mark, &format!("{}{note}", printable(line.trim_end_matches('\n'))));
        };
        if before.is_none() || after.is_none() || before == after {
            return (if after.is_some() { new } else { old }).iter().for_each(|line| show(self, Mark::Keep, line));
        }
        let edits = edits(&old, &new);
        for (number, edit) in edits.iter().enumerate() {
            let (removed, added) = (edit.old.clone(), edit.new.clone());
            if edit.same {
                self.context(&new[added], number, edits.len(), "line", |diff, line| show(diff, Mark::Keep, line));
            } else {
                old[removed].iter().for_each(|line| show(self, Mark::Remove, line));
                new[added].iter().for_each(|line| show(self, Mark::Add, line));
            }
        }
    }

    /// Shows the ends of an unchanged run that touch a change. It is edit `number` of `total`.
    fn context<T>(&mut self, run: &[T], number: usize, total: usize, noun: &str, show: impl Fn(&mut Self, &T)) {
        let head = if number == 0 { 0 } else { CONTEXT };
        let tail = if number + 1 == total { 0 } else { CONTEXT };
        if run.len() <= head + tail + 1 {
            return run.iter().for_each(|item| show(self, item));
        }
        run[..head].iter().for_each(|item| show(self, item));
        self.hidden(run.len() - head - tail, noun);
        run[run.len() - tail..].iter().for_each(|item| show(self, item));
    }
}

/// An unchanged element, on one line.
fn summary(item: &Value) -> String {
    match form(item) {
        _ if is_one_line(item) => value::inline(item),
        Form::Entries => "{ … }".into(),
        Form::Sequence => "[ … ]".into(),
        Form::Text | Form::Scalar => "\"…\"".into(),
    }
}

#[cfg(test)]
mod tests {
    use kprov_lang::Type;

    use super::*;

    fn shown(before: Value, after: Value) -> String {
        let mut out = String::new();
        let [before, after] = [before, after].map(|value| Value::object([("a", value)]));
        attributes(&mut out, [Some(&before), Some(&after)], &[vec![Step::Key("a".into())]], None);
        console::strip_ansi_codes(&out).lines().map(|line| format!("{}\n", &line[6..])).collect()
    }

    #[test]
    fn long_text_shows_only_the_lines_near_a_change() {
        let expected = "\
~ a = <<-EOT # forces replacement
      # (2 unchanged lines hidden)
      3
      4
    - 5
    + five\\u001b[2J
      6
  EOT
";
        assert_eq!(shown("1\n2\n3\n4\n5\n6\n".into(), "1\n2\n3\n4\nfive\u{1b}[2J\n6\n".into()), expected);
    }

    #[test]
    fn an_insertion_does_not_disturb_its_neighbours() {
        let expected = "~ a = [ # forces replacement\n    + \"w\",\n      \"x\",\n  ]\n";
        assert_eq!(shown(Value::strings(["x"]), Value::strings(["w", "x"])), expected);
    }

    #[test]
    fn a_secret_on_either_side_is_hidden_on_both() {
        let (clear, secret) = (Value::from("hunter2"), Value::from("hunter2!").sensitive());
        let wrappers: [fn(Value) -> Value; 6] = [
            |value| value,
            |value| Value::object([("k", value)]),
            |value| Value::tuple([value]),
            |value| Value::tuple([Value::from("first"), value]),
            |value| Value::tuple([Value::object([("k", value)])]),
            |value| Value::set(Type::String, [value, "z".into()]),
        ];
        for (one, other) in wrappers.iter().flat_map(|one| wrappers.iter().map(move |other| (one, other))) {
            let (clear, secret) = (one(clear.clone()), other(secret.clone()));
            for text in [shown(clear.clone(), secret.clone()), shown(secret, clear)] {
                assert!(!text.contains("hunter2") && text.contains(SENSITIVE), "{text}");
            }
        }
    }
}
