//! Rotation: what it acts on, and which stage comes next.

use kprov_contract::request::{Rotate, Rotated, Rotation};
use kprov_core::tls::{CertRequest, Identity, PrivateKey};

pub use super::rekey::after_restore;
use super::rekey::{self, Progress};
use super::scope;
use crate::prelude::*;

/// Plans a rotation's next stage. With `caught_up`, this run has just applied the one before.
pub fn plan(engine: &Engine, state: &State, rotation: &Rotation, options: &Options, caught_up: bool) -> Result<Plan> {
    if is_of_a_cluster(rotation) {
        return plan_for_clusters(engine, state, rotation, options, caught_up);
    }
    let ask = |advancing: &[Stored<Signer>], options: Options| {
        let signers = advancing.iter().filter_map(|signer| signer.view().known(Signer::ID)).collect();
        let request = Request::Rotate(Rotate { rotation: rotation.clone(), signers, afresh: false });
        anyhow::Ok(engine.plan(state, &Options { request, ..options })?)
    };
    if rotation.subject == Rotated::Certificates {
        return ask(&[], Options { replace: leaves(state, rotation)?, ..options.clone() });
    }
    let (rotating, stable): (Vec<_>, Vec<_>) =
        signers(state, rotation)?.into_iter().partition(|signer| Signer::is_rotating(signer.view()));
    if rotating.is_empty() {
        let configured = ask(&stable, Options { skip_refresh: true, applied_next: false, ..options.clone() })?;
        let replace = keys_to_replace(state, rotation, &stable, &configured)?;
        return ask(&stable, Options { replace, ..options.clone() });
    }
    // A stage is safe only once the one before it has reached every node.
    let unfinished = (!caught_up).then(|| ask(&[], options.clone())).transpose()?.filter(Plan::has_changes);
    unfinished.map_or_else(|| ask(&rotating, options.clone()), Ok)
}

/// Whether its stages are those of a cluster, and not of signers.
fn is_of_a_cluster(rotation: &Rotation) -> bool {
    matches!(rotation.subject, Rotated::Admin | Rotated::EncryptionKey)
}

fn plan_for_clusters(
    engine: &Engine,
    state: &State,
    rotation: &Rotation,
    options: &Options,
    caught_up: bool,
) -> Result<Plan> {
    let clusters = rekey::progress(state, rotation);
    ensure!(!clusters.is_empty(), none(rotation, "no cluster"));
    let those = |wanted| clusters.iter().filter(move |(_, it)| **it == wanted).map(|(name, _)| name.clone()).collect();
    // Merely finishing an earlier run's rotation would leave a kubeconfig that has leaked since then working.
    let afresh = rotation.subject == Rotated::Admin && options.applied_next && !caught_up;
    let ask = |signers: BTreeSet<String>| {
        let request = Request::Rotate(Rotate { rotation: rotation.clone(), signers, afresh });
        let plan = engine.plan(state, &Options { request, ..options.clone() })?;
        let error = Diagnostic::error(format!("the configuration has nothing for `{}` to act on", command(rotation)));
        let error = error.help("it needs a built-in cluster module, or a copy that this version of kprov has ejected");
        ensure!(!rekey::outcomes(&plan, rotation).is_empty(), error);
        Ok(plan)
    };
    if afresh || clusters.values().all(|progress| *progress == Progress::Stable) {
        return ask(clusters.keys().cloned().collect());
    }
    let unfinished = (!caught_up).then(|| ask(BTreeSet::new())).transpose()?.filter(Plan::has_changes);
    unfinished.map_or_else(|| ask(those(Progress::BetweenStages)), Ok)
}

/// Whether the user has something to do between its stages. An old kubeconfig should be left no time.
pub fn pauses(rotation: &Rotation) -> bool {
    rotation.subject != Rotated::Admin
}

/// Whether the plan leaves the rotation with stages to go.
pub(super) fn goes_on(plan: &Plan, rotation: &Rotation) -> bool {
    if is_of_a_cluster(rotation) {
        return rekey::outcomes(plan, rotation).contains(&true);
    }
    plan.view().changes_of::<Signer>().any(|change| {
        let is_ours = |signer| is_of(rotation, &change.object.address, signer) && is_named(rotation, signer);
        change.before().is_some_and(is_ours) && change.after().is_some_and(Signer::is_rotating)
    })
}

/// What the user types for it.
pub(super) fn command(Rotation { subject, names, module }: &Rotation) -> String {
    let subject = match subject {
        Rotated::Certificates => "certificates",
        Rotated::Ca => "ca",
        Rotated::ServiceAccountKey => "service-account-key",
        Rotated::Admin => "admin",
        Rotated::EncryptionKey => "encryption-key",
    };
    let module = module.iter().flat_map(|module| ["-module", module]);
    let words = ["kprov", "rotate", subject].into_iter().chain(names.iter().map(String::as_str)).chain(module);
    words.map(|word| shlex::try_quote(word).unwrap_or(word.into())).join(" ")
}

fn is_within(rotation: &Rotation, address: &Address) -> bool {
    scope::is_within(rotation.module.as_deref(), address)
}

/// Whether it is one of the CAs, or else of the bare keys, in the rotation's module.
fn is_of(rotation: &Rotation, address: &Address, signer: Partial<Signer>) -> bool {
    let subject = if Signer::is_authority(signer) { Rotated::Ca } else { Rotated::ServiceAccountKey };
    rotation.subject == subject && is_within(rotation, address)
}

fn is_named(rotation: &Rotation, signer: Partial<Signer>) -> bool {
    rotation.names.is_empty() || signer.known(Signer::NAME).is_some_and(|name| rotation.names.contains(&name))
}

fn none(rotation: &Rotation, what: &str) -> String {
    match &rotation.module {
        Some(module) => format!("state holds {what} to rotate in {module}; `kprov state list` shows the modules"),
        None => format!("state holds {what} to rotate; run `kprov apply` first"),
    }
}

fn signers(state: &State, rotation: &Rotation) -> Result<Vec<Stored<Signer>>> {
    let mut found: Vec<_> = Stored::all(state).filter(|it| is_of(rotation, &it.key.address, it.view())).collect();
    ensure!(!found.is_empty(), none(rotation, "nothing of that kind"));
    let known: Vec<_> = found.iter().filter_map(|signer| signer.view().text(Signer::NAME)).collect();
    if let Some(unknown) = rotation.names.iter().find(|name| !known.contains(&name.as_str())) {
        let help = format!("the CAs are {}", known.join(", "));
        bail!(Diagnostic::error(format!("there is no CA named `{unknown}`")).help(help).suggesting(unknown, known));
    }
    found.retain(|signer| is_named(rotation, signer.view()));
    Ok(found)
}

/// The generated keys of the signers that the configuration doesn't already change.
fn keys_to_replace(state: &State, rotation: &Rotation, all: &[Stored<Signer>], plan: &Plan) -> Result<Vec<Address>> {
    let changes = |signer: &Stored<Signer>| {
        plan.changes.iter().any(|change| change.object.address == signer.key.address && change.action != Action::NoOp)
    };
    if rotation.names.is_empty() && all.iter().any(changes) {
        return Ok(Vec::new());
    }
    let key_of = |signer: &Stored<Signer>| {
        let Signer { name, private_key_pem, .. } = signer.decode()?;
        keys(state, &[&*private_key_pem].into()).next().with_context(|| {
            format!(
                "`{name}` is your own, so kprov cannot make its successor; put the new one in the configuration, \
                 or name only the others"
            )
        })
    };
    all.iter().filter(|signer| !changes(signer)).map(key_of).collect()
}

/// Those of these keys that kprov made.
fn keys(state: &State, pems: &BTreeSet<&str>) -> impl Iterator<Item = Address> {
    let is_one =
        |key: &Stored<PrivateKey>| key.view().text(PrivateKey::PRIVATE_KEY_PEM).is_some_and(|pem| pems.contains(pem));
    Stored::all(state).filter(is_one).map(|key| key.key.address)
}

/// What to replace so that each CA-signed certificate is new, with a new key where kprov made the key.
fn leaves(state: &State, rotation: &Rotation) -> Result<Vec<Address>> {
    let leaves = Stored::<LocallySignedCert>::all(state).filter(|cert| !cert.view().is(Issuance::IS_CA_CERTIFICATE));
    let leaves: Vec<_> = leaves.filter(|cert| is_within(rotation, &cert.key.address)).collect();
    ensure!(!leaves.is_empty(), none(rotation, "no certificates"));
    let signed: BTreeSet<_> = leaves.iter().map(|cert| cert.view().text(LocallySignedCert::CERT_REQUEST_PEM)).collect();
    let requests: Vec<_> = Stored::<CertRequest>::all(state).collect();
    let requests =
        requests.iter().map(Stored::view).filter(|it| signed.contains(&it.text(CertRequest::CERT_REQUEST_PEM)));
    let pems = requests.filter_map(|request| request.text(Identity::PRIVATE_KEY_PEM)).collect();
    Ok(leaves.iter().map(|cert| cert.key.address.clone()).chain(keys(state, &pems)).collect())
}
