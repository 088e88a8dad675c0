//! Refuses the phrases that are mistyped built-in facts, and leaves alone those that users made up.

use kprov_contract::Likeness;
use kprov_contract::code::MISTYPED_FACT;

use crate::common::*;
use crate::instance::Instance;

/// `is_whole` says that every instance has stated its facts, which in `validate` some may not have.
pub(super) fn check(changes: &[Change], instances: &[Instance], is_whole: bool) -> Vec<Diagnostic> {
    let uses = || {
        changes.iter().enumerate().flat_map(|(at, change)| {
            let provided = change.effects.provides.iter().map(move |provision| (at, &provision.fact, true));
            provided.chain(change.effects.needs.iter().map(move |need| (at, &need.fact, false)))
        })
    };
    let mut suspects: Vec<_> =
        uses().filter_map(|(at, fact, provides)| Some((at, fact, provides, fact.meant()?))).collect();
    if suspects.is_empty() {
        return Vec::new();
    }
    let mut users = HashMap::<_, Vec<_>>::new();
    uses().for_each(|(at, fact, provides)| users.entry((fact, provides)).or_default().push(at));
    let built_in: HashSet<_> = uses().map(|(_, fact, _)| fact).filter(|fact| !fact.is_parsed()).collect();
    suspects.retain(|(at, fact, provides, (meant, likeness))| {
        let is_paired = users.get(&(*fact, !provides)).is_some_and(|others| others.iter().any(|other| other != at));
        let is_used = [true, false].iter().any(|provides| users.contains_key(&(meant, *provides)));
        // A phrase that one resource provides and another needs does its job, whatever it looks like.
        !is_paired
            && !built_in.contains(fact)
            && match likeness {
                Likeness::Certain => true,
                Likeness::Likely => is_whole || is_used,
                Likeness::Faint => is_used,
            }
    });
    let errors = suspects.iter().filter_map(|(at, fact, _, (meant, _))| {
        let error = refuse(&instances[*at], fact, meant)?;
        changes[*at].standing.admit(changes[*at].blame(error))
    });
    errors.collect()
}

/// The error at the argument that lists the phrase, if one does.
fn refuse(instance: &Instance, fact: &Fact, meant: &Fact) -> Option<Diagnostic> {
    let wanted = instance.wanted.as_ref()?;
    let (name, is_secret) = wanted.config.entries().iter().find_map(|(name, list)| {
        let written = list.items().iter().find(|item| item.as_str() == Some(&**fact.phrase()))?;
        Some((name, list.marks().sensitive || written.marks().sensitive))
    })?;
    let (shown, advice) = match is_secret {
        true => ("a sensitive phrase".to_owned(), format!("write it as `{}`", meant.pattern())),
        false => (format!("{:?}", fact.phrase()), format!("did you mean `{meant}`?")),
    };
    let error = MISTYPED_FACT.finding(format!("{shown} in `{name}` looks like a mistyped built-in fact"));
    Some(error.at(&wanted.block.locate(name)).help(advice))
}
