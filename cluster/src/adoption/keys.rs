//! The cluster's CAs, its key for service accounts, and its keys for Secrets.

use kprov_kit::tls::pem;
use openssl::pkey::{PKey, Private};
use openssl::x509::X509;
use serde_json::{Value as Json, json};

use super::machine::{Machine, refusal};
use super::program::{Program, items};
use crate::prelude::*;

pub struct Authority {
    pub own: X509,
    pub issuers: Vec<X509>,
    pub key: PKey<Private>,
}

/// A machine, and the path of a CA's certificate there.
pub type Copy<'a> = (&'a Machine, String);

pub fn key_pem(key: &PKey<Private>) -> Result<String> {
    Ok(pem::encode("PRIVATE KEY", &key.private_key_to_pkcs8()?))
}

async fn certificates((machine, path): &Copy<'_>) -> Result<Vec<X509>> {
    x509::certificates(&machine.read(path).await?).with_context(|| format!("cannot read {path} on {machine}"))
}

impl Authority {
    /// Every copy must be of the same CA, and one of them must have its key beside it.
    pub async fn find(name: &str, copies: &[Copy<'_>]) -> Result<Authority> {
        let mut chain = certificates(&copies[0]).await?;
        for copy @ (machine, path) in &copies[1..] {
            if certificates(copy).await? != chain {
                let problem =
                    format!("{path} on {machine} is not the same {name} CA as {} on {}", copies[0].1, copies[0].0);
                bail!(refusal(problem, "kprov needs one CA for each purpose; finish any rotation that is under way"));
            }
        }

        // kubeadm has ca.key beside ca.crt, and Kubespray has ca-key.pem beside ca.pem.
        let beside = |path: &str| {
            let (stem, extension) = path.rsplit_once('.').unwrap_or((path, ""));
            if extension == "pem" { format!("{stem}-key.pem") } else { format!("{stem}.key") }
        };
        let mut found = None;
        for (machine, path) in copies.iter().map(|(machine, path)| (machine, beside(path))) {
            let Some(key) = machine.peek(&path).await?.and_then(|text| x509::private_key(&text).ok()) else { continue };
            if let Some(at) = chain.iter().position(|certificate| x509::is_for(certificate, &key)) {
                machine.secrets.lock().insert(path);
                found = Some((at, key));
            }
        }
        let Some((at, key)) = found else {
            let places = copies.iter().map(|(_, path)| beside(path)).unique().join(" or ");
            let problem = format!("no host has the key of the {name} CA, at {places}");
            bail!(refusal(
                problem,
                format!("kprov signs each node's certificates with it; put it there on {}, unencrypted", copies[0].0)
            ));
        };

        let is_an_issuer = |one: &X509| chain.iter().any(|other| other != one && x509::has_signed(one, other));
        if chain.iter().enumerate().any(|(place, one)| place != at && !is_an_issuer(one)) {
            let problem =
                format!("{} on {} holds other CAs besides the {name} CA and its issuers", copies[0].1, copies[0].0);
            bail!(refusal(
                problem,
                "their clients would be shut out; finish any rotation, and leave only one CA in that file"
            ));
        }
        Ok(Authority { own: chain.remove(at), issuers: chain, key })
    }

    pub fn own_pem(&self) -> Result<String> {
        x509::to_pem([&self.own])
    }
}

/// The key that signs service accounts' tokens, and the other public keys that the API servers accept.
pub async fn service_account(servers: &[(&Machine, &Program)]) -> Result<(PKey<Private>, String)> {
    let (mut signer, mut others) = (None::<PKey<Private>>, BTreeSet::new());
    for (machine, server) in servers {
        let path = server
            .path("service-account-signing-key-file")
            .context("the API server has no service-account-signing-key-file")?;
        let key = x509::private_key(&machine.read(&path).await?)
            .with_context(|| format!("cannot read {path} on {machine}"))?;
        if signer.as_ref().is_some_and(|first| !first.public_eq(&key)) {
            bail!(refusal(
                format!("{path} on {machine} is not the key that {} has", servers[0].0),
                "give every controller the same"
            ));
        }
        for path in server.flags.get("service-account-key-file").into_iter().flatten().map(|path| server.on_host(path))
        {
            let text = machine.read(&path).await?;
            for block in pem::blocks(&text).with_context(|| format!("cannot read {path} on {machine}"))? {
                let public = public_half(block.label, &block.der()?)
                    .with_context(|| format!("cannot read {path} on {machine}"))?;
                others.extend((public != key.public_key_to_der()?).then(|| pem::encode("PUBLIC KEY", &public)));
            }
        }
        signer = Some(key);
    }
    Ok((signer.context("there is no API server")?, others.into_iter().collect()))
}

fn public_half(label: &str, der: &[u8]) -> Result<Vec<u8>> {
    Ok(match label {
        "PUBLIC KEY" => der.to_vec(),
        "RSA PUBLIC KEY" => openssl::rsa::Rsa::public_key_from_der_pkcs1(der)?.public_key_to_der()?,
        "CERTIFICATE" => X509::from_der(der)?.public_key()?.public_key_to_der()?,
        _ => x509::private_key(&pem::encode(label, der))?.public_key_to_der()?,
    })
}

/// How the API servers store what they write.
pub struct Encryption {
    /// The `providers` for Secrets, and the `others` among the configuration's entries. A KMS has none: its file stays the user's.
    pub inherited: Option<Json>,
    pub is_on: bool,
}

pub const ENCRYPTION_FLAG: &str = "encryption-provider-config";

impl Encryption {
    pub async fn find(servers: &[(&Machine, &Program)]) -> Result<Encryption> {
        let mut first = None;
        for (machine, server) in servers {
            let mut entries = Json::Null;
            if let Some(path) = server.path(ENCRYPTION_FLAG) {
                entries = machine.yaml(&path, &machine.read(&path).await?)?["resources"].clone();
                machine.secrets.lock().insert(path);
            }
            if *first.get_or_insert_with(|| entries.clone()) != entries {
                let problem =
                    format!("the API servers on {} and {machine} have different encryption keys", servers[0].0);
                bail!(refusal(problem, "finish the rotation, so that each has the same encryption-provider-config"));
            }
        }
        Ok(Encryption::of(items(&first.unwrap_or_default())))
    }

    /// Every entry that names Secrets counts for them, in order. A wildcard counts only if none does.
    fn of(entries: &[Json]) -> Encryption {
        let under = |name: &str| {
            let naming = entries.iter().filter(|entry| items(&entry["resources"]).iter().any(|it| it == name));
            Some(naming.flat_map(|entry| items(&entry["providers"])).collect_vec()).filter(|all| !all.is_empty())
        };
        let providers =
            ["secrets", "*.", "*.*"].into_iter().find_map(under).map_or(json!([{ "identity": {} }]), |all| json!(all));
        let others = entries.iter().filter_map(|entry| {
            let resources = items(&entry["resources"]).iter().filter(|name| *name != "secrets").collect_vec();
            (!resources.is_empty()).then(|| json!({ "resources": resources, "providers": entry["providers"] }))
        });
        let has_kms = items(&providers).iter().any(|provider| provider.get("kms").is_some());
        Encryption {
            is_on: providers[0].get("identity").is_none(),
            inherited: (!has_kms).then(|| json!({ "providers": providers, "others": others.collect_vec() })),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn secrets_get_an_entry_of_their_own_and_the_rest_keep_their_keys() {
        let entry =
            |resources: &[&str], provider: &str| json!({ "resources": resources, "providers": [{ provider: {} }] });
        let split = |entries: &[Json]| Encryption::of(entries).inherited;
        let wanted =
            |provider: &str, others: &[Json]| Some(json!({ "providers": [{ provider: {} }], "others": others }));
        assert_eq!(split(&[]), wanted("identity", &[]));
        assert_eq!(split(&[entry(&["secrets", "pods"], "aescbc")]), wanted("aescbc", &[entry(&["pods"], "aescbc")]));
        let wildcard = [entry(&["events"], "identity"), entry(&["*.*"], "aesgcm")];
        assert_eq!(split(&wildcard), wanted("aesgcm", &wildcard));
        let twice = split(&[entry(&["secrets"], "aescbc"), entry(&["secrets"], "aesgcm")]).unwrap();
        assert_eq!(twice["providers"], json!([{ "aescbc": {} }, { "aesgcm": {} }]));
        assert_eq!(split(&[entry(&["secrets"], "aescbc"), entry(&["secrets"], "kms")]), None);
    }
}
