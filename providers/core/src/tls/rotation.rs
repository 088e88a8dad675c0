//! Finding in state what a rotation acts on.

use std::collections::BTreeSet;

use anyhow::{Result, bail, ensure};
use kprov_contract::Action;
use kprov_kit::attrs::Attrs;
use kprov_kit::tls::exposure::is_authority;
use kprov_lang::Diagnostic;
use kprov_planner::Plan;
use kprov_state::{Address, Object, State};

use super::Stage;

/// A `tls_signer` in state.
pub struct Signer {
    pub id: String,
    pub name: String,
    /// It is between the first stage of a rotation and the last.
    pub rotating: bool,
    /// The `tls_private_key` that it was given, unless the key is the user's own.
    pub key: Option<Address>,
    address: Address,
}

impl Signer {
    pub fn changes_in(&self, plan: &Plan) -> bool {
        plan.changes.iter().any(|change| change.object.address == self.address && change.action != Action::NoOp)
    }
}

/// The CAs, or else the bare keys, in a module. Empty `names` means all of them.
pub fn signers(state: &State, module: Option<&str>, authorities: bool, names: &[String]) -> Result<Vec<Signer>> {
    let mut found = Vec::new();
    for (address, object) in
        objects(state, module, "tls_signer").filter(|(_, o)| is_authority(&o.attributes) == authorities)
    {
        let signer = &object.attributes;
        let is_its_key = |key: &Object| key.attributes.text("private_key_pem") == signer.text("private_key_pem");
        found.push(Signer {
            id: signer.text("id").into(),
            name: signer.text("name").into(),
            rotating: Stage::of(signer) != Stage::Stable,
            key: objects(state, None, "tls_private_key").find(|(_, key)| is_its_key(key)).map(|(key, _)| key.clone()),
            address: address.clone(),
        });
    }
    ensure!(!found.is_empty(), "state holds nothing of that kind to rotate; run `kprov apply` first");
    let known = || found.iter().map(|signer| signer.name.as_str());
    if let Some(unknown) = names.iter().find(|name| !known().any(|known| known == *name)) {
        let help = format!("the CAs are {}", known().collect::<Vec<_>>().join(", "));
        bail!(Diagnostic::error(format!("there is no CA named `{unknown}`")).help(help).suggesting(unknown, known()));
    }
    found.retain(|signer| names.is_empty() || names.contains(&signer.name));
    Ok(found)
}

/// What to replace so that each CA-signed certificate in a module is new, with a new key where kprov made the key.
pub fn leaves(state: &State, module: Option<&str>) -> Vec<Address> {
    let certificates: Vec<_> = objects(state, module, "tls_locally_signed_cert")
        .filter(|(_, cert)| !cert.attributes.flag("is_ca_certificate"))
        .collect();
    let requests: BTreeSet<_> = certificates.iter().map(|(_, cert)| cert.attributes.text("cert_request_pem")).collect();
    let keys: BTreeSet<_> = objects(state, None, "tls_cert_request")
        .filter(|(_, request)| requests.contains(request.attributes.text("cert_request_pem")))
        .map(|(_, request)| request.attributes.text("private_key_pem"))
        .collect();
    let keys = objects(state, None, "tls_private_key")
        .filter(|(_, key)| keys.contains(key.attributes.text("private_key_pem")));
    certificates.iter().copied().chain(keys).map(|(address, _)| address.clone()).collect()
}

fn objects<'a>(
    state: &'a State,
    module: Option<&str>,
    kind: &'a str,
) -> impl Iterator<Item = (&'a Address, &'a Object)> {
    let prefix = module.map(|module| format!("{module}."));
    let current = state.objects.iter().filter(move |(key, _)| key.deposed.is_none() && &*key.address.kind == kind);
    current
        .filter(move |(key, _)| prefix.as_ref().is_none_or(|prefix| key.address.module.to_string().starts_with(prefix)))
        .map(|(key, object)| (&key.address, &**object))
}
