//! Which built-in fact a phrase was meant to be.

use crate::fact::WORDING;
use crate::{Fact, FactKind, facts};

/// How surely a phrase is a mistake. Users may make up any phrase, so its spelling alone seldom settles that.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Likeness {
    /// It names what the built-in fact would, such as a path or a unit, in all but the same words: `fiel /etc/x on cp1`.
    Certain,
    /// It has either such a name or the very words: `file /etc/x at cp1`, `service etcd on cp1`.
    Likely,
    /// It has neither: `hosts ready`.
    Faint,
}

const PREPOSITIONS: [&str; 7] = ["on", "at", "in", "of", "for", "from", "to"];
const UNIT_TYPES: [&str; 11] =
    ["service", "socket", "timer", "target", "mount", "automount", "path", "swap", "slice", "scope", "device"];

impl Fact {
    /// The built-in fact that this phrase resembles, if it isn't one itself.
    pub fn meant(&self) -> Option<(Fact, Likeness)> {
        let mut readings =
            WORDING.iter().filter(|_| self.is_parsed()).filter_map(|wording| read(self.phrase(), wording));
        readings.next().filter(|(meant, _)| meant != self)
    }

    /// How facts of its kind are written, without its names.
    pub fn pattern(&self) -> Fact {
        Fact::new(self.kind(), "NAME", if self.scope().is_empty() { "" } else { "PLACE" })
    }
}

fn read(phrase: &str, (kind, opening, joint): &(FactKind, &str, &str)) -> Option<(Fact, Likeness)> {
    let (mut name, mut scope, mut exact, mut swapped) = (phrase.trim(), "", true, false);
    let mut compare = |word: &str, right: &str| {
        let other = word != right && PREPOSITIONS.contains(&word) && PREPOSITIONS.contains(&right);
        (exact, swapped) = (exact && word == right, swapped || other);
        (other || is_near(word, right)).then_some(())
    };
    for right in opening.split_whitespace() {
        let (word, rest) = name.split_once(char::is_whitespace)?;
        compare(word, right)?;
        name = rest.trim_start();
    }
    if !joint.is_empty() {
        let (rest, last) = name.rsplit_once(char::is_whitespace)?;
        let (rest, word) = rest.trim_end().rsplit_once(char::is_whitespace)?;
        compare(word, joint.trim())?;
        (name, scope) = (rest.trim_end(), last);
    }

    let is_word = !name.contains(char::is_whitespace);
    let (stem, suffix) = name.rsplit_once('.').unwrap_or((name, ""));
    let unit = UNIT_TYPES.iter().find(|unit| is_word && is_near(suffix, unit));
    let (meant, telling) = match kind {
        FactKind::Service if is_word => (
            facts::service(scope, &unit.map_or(format!("{name}.service"), |unit| format!("{stem}.{unit}"))),
            unit.is_some(),
        ),
        FactKind::DnsName if is_word && name.contains('.') => (facts::dns_name(name), true),
        FactKind::File | FactKind::Trial | FactKind::Clearance => {
            (Fact::new(*kind, name, scope), name.starts_with('/') || unit.is_some())
        }
        _ => (Fact::new(*kind, name, scope), is_word && matches!(kind, FactKind::EtcdQuorum | FactKind::KubernetesApi)),
    };
    Some(match telling {
        true if !swapped => (meant, Likeness::Certain),
        _ if telling || exact => (meant, Likeness::Likely),
        _ => (meant, Likeness::Faint),
    })
}

/// Whether they differ by no more than case, and one letter or one exchange of neighbours.
fn is_near(word: &str, right: &str) -> bool {
    let (mut a, mut b) = (word.as_bytes(), right.as_bytes());
    while let ([x, rest @ ..], [y, other @ ..]) = (a, b)
        && x.eq_ignore_ascii_case(y)
    {
        (a, b) = (rest, other);
    }
    let same_after = |x: usize, y: usize| a.get(x..).zip(b.get(y..)).is_some_and(|(a, b)| a.eq_ignore_ascii_case(b));
    let exchanged = matches!((a, b), ([p, q, ..], [r, s, ..]) if [*p, *q].eq_ignore_ascii_case(&[*s, *r]));
    [(0, 0), (0, 1), (1, 0), (1, 1)].into_iter().any(|(x, y)| same_after(x, y)) || (exchanged && same_after(2, 2))
}
