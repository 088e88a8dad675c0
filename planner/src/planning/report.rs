//! Judges a finished plan, and tidies what there is to say about it.

use kprov_contract::code::UNREACHABLE;
use kprov_contract::{Outlook, Remark};
use kprov_lang::SourceFile;

use crate::client::Client;
use crate::common::*;
use crate::run::Run;
use crate::{Mode, Plan, secrecy};

pub(super) fn judge(run: Run, plan: &mut Plan, diagnostics: &mut Vec<Diagnostic>) {
    check_requests(run, plan, diagnostics);
    warn(plan, diagnostics);
    diagnostics.append(&mut run.world.warnings.lock());
    for client in plan.inner.clients.clone() {
        if !run.validating && plan.mode != Mode::RefreshOnly {
            foresee(run, &client, plan, diagnostics);
        }
        // Findings rest on a live view that a saved plan doesn't bring back, and it holds the reviewed ones.
        let findings = client.provider.check(&plan.view());
        if run.tape.replaying {
            run.tape.remind(&client);
        } else {
            diagnostics.extend(admit(plan, findings));
            run.tape.keep_memory(&client);
        }
        for wave in 0..plan.waves.len() {
            for turn in 0..plan.waves[wave].turns.len() {
                let note = client.provider.describe_turn(&plan.view(), wave, &plan.waves[wave].turns[turn]);
                plan.waves[wave].turns[turn].notes.extend(note);
            }
        }
    }
}

fn foresee(run: Run, client: &Client, plan: &mut Plan, diagnostics: &mut Vec<Diagnostic>) {
    let question = format!("outlook of {}", client.id);
    let remarks: Vec<(usize, Remark)> = if run.tape.replaying {
        run.tape.recall_text(&question).and_then(|text| serde_json::from_str(&text).ok()).unwrap_or_default()
    } else {
        let (view, insight) = (plan.view(), super::insight::Finished { plan, client });
        let outlook = Outlook::new(&view, &client.key, &insight);
        // An interruption ends the plan soon after.
        run.wait(client.provider.foresee(&outlook));
        let (remarks, findings) = outlook.finish();
        diagnostics.extend(findings);
        if !remarks.is_empty() {
            run.tape.record_text(question, serde_json::to_string(&remarks).expect("remarks are plain data"));
        }
        remarks
    };
    for (at, remark) in remarks {
        // Another version of kprov may have had more changes. Its plan is refused for its digest.
        let Some(change) = plan.changes.get_mut(at) else { continue };
        match remark {
            Remark::Disruption(disruption) => change.effects.disruptions.push(disruption),
            Remark::Note(note) => change.effects.notes.push(note),
            Remark::Edition(found) => plan.inner.prelude.push(Record::Edition(found.saturating_add(1))),
        }
    }
}

/// Providers point their findings at a change's block, whose waivers then count.
fn admit(plan: &Plan, findings: Vec<Diagnostic>) -> impl Iterator<Item = Diagnostic> {
    let changes = plan.changes.iter().take_while(|_| !findings.is_empty());
    let blocks: HashMap<_, _> =
        changes.filter_map(|change| Some((start(change.user_span.as_ref()?), &change.standing))).collect();
    findings.into_iter().filter_map(move |finding| {
        match finding.span.as_ref().and_then(|span| blocks.get(&start(span))) {
            Some(standing) => standing.admit(finding),
            None => Some(finding),
        }
    })
}

fn start(span: &Span) -> (*const SourceFile, usize) {
    (Arc::as_ptr(&span.file), span.bytes.start)
}

/// Checks `-replace` and `prevent_destroy`.
fn check_requests(run: Run, plan: &Plan, diagnostics: &mut Vec<Diagnostic>) {
    for address in &run.options.replace {
        let managed = plan.changes.iter().filter(|change| change.after.is_some() && !change.object.address.data);
        if !managed.clone().any(|change| change.object.address == *address) {
            let known: Vec<_> = managed.map(|change| change.object.to_string()).collect();
            let asked = address.to_string();
            let error = Diagnostic::error(format!("-replace names {address}, which the configuration doesn't have"));
            let error = match known.iter().find(|known| known.starts_with(&format!("{asked}["))) {
                Some(instance) => error.help(format!("name one instance, such as '{instance}'")),
                None => {
                    error.help("`kprov show` lists the addresses").suggesting(&asked, known.iter().map(String::as_str))
                }
            };
            diagnostics.push(error);
        }
    }
    for change in plan.changes.iter().filter(|change| change.removes() && change.object.deposed.is_none()) {
        if let Some(block) = run.root.block_of(&change.object.address).filter(|block| block.lifecycle.prevent_destroy) {
            let error =
                Diagnostic::error(format!("this plan would destroy {}, which has `prevent_destroy`", change.object));
            diagnostics.push(error.at(&block.span).help("undo the change that causes it, or remove `prevent_destroy`"));
        }
    }
}

fn warn(plan: &Plan, diagnostics: &mut Vec<Diagnostic>) {
    let mut unreachable: BTreeMap<&str, Vec<&Change>> = BTreeMap::new();
    for change in &plan.changes {
        for mut warning in change.effects.warnings.iter().cloned() {
            let own: Vec<_> = change.before.iter().chain(&change.after).collect();
            warning.message = secrecy::redact(std::mem::take(&mut warning.message), &own);
            diagnostics.push(change.blame(warning));
        }
        if let Health::Unreachable(why) = &change.health
            && !change.standing.waives(UNREACHABLE.name)
        {
            unreachable.entry(why).or_default().push(change);
        }
    }
    for (why, changes) in unreachable {
        let others = if changes.len() > 1 { format!(" and {} other(s)", changes.len() - 1) } else { String::new() };
        let warning = UNREACHABLE.finding(format!("could not read {}{others}: {why}", changes[0].object));
        diagnostics.push(warning.help("the plan assumes that state is right; apply checks again whatever it keeps"));
    }
}

/// How many diagnostics about one place are shown. A mistake in a block repeats for each instance.
const PER_PLACE: usize = 5;

/// Drops repeats, and fails if there is an error.
pub(super) fn condense(diagnostics: Vec<Diagnostic>) -> Result<Vec<Diagnostic>, Diagnostics> {
    let (mut kept, mut seen, mut places) =
        (Vec::<Diagnostic>::new(), HashSet::new(), HashMap::<_, (usize, usize)>::new());
    for diagnostic in diagnostics {
        let place = diagnostic.span.as_ref().map(start);
        if seen.insert((place, diagnostic.message.clone())) {
            let (count, last) =
                places.entry((place, diagnostic.code, diagnostic.severity == Severity::Error)).or_default();
            *count += 1;
            if *count <= PER_PLACE {
                *last = kept.len();
                kept.push(diagnostic);
            }
        }
    }
    for (count, last) in places.into_values().filter(|(count, _)| *count > PER_PLACE) {
        kept[last].message += &format!(" (and {} more like this)", count - PER_PLACE);
    }
    if kept.iter().any(|diagnostic| diagnostic.severity == Severity::Error) { Err(Diagnostics(kept)) } else { Ok(kept) }
}
