//! Certificates with names that their CA may not sign.

use kprov_core::tls::{AltNames, LocallySignedCert as Signed};
use kprov_kit::tls::x509::{self, Authority};
use openssl::stack::Stack;
use openssl::x509::store::X509StoreBuilder;
use openssl::x509::verify::X509VerifyFlags;
use openssl::x509::{X509Name, X509StoreContext};

use super::material::Material;
use crate::prelude::*;

/// OpenSSL's errors for a name outside the permitted subtrees, and inside an excluded one.
const VIOLATIONS: [i32; 2] = [47, 48];

pub fn check(review: &mut Review) {
    let constrained = Arc::new(Mutex::new(HashMap::new()));
    for leaf in review.planned::<Signed>().into_iter().filter(|leaf| leaf.change.puts()) {
        let constrained = constrained.clone();
        review.judge(leaf, Signed::CA_CERT_PEM.name, move |look, leaf| {
            let [cert, key] = [Signed::CA_CERT_PEM, Signed::CA_PRIVATE_KEY_PEM].map(|it| look.text(leaf.value(it)));
            let read = |(cert, key): &(Str, Str)| {
                let authority = Authority::new(cert, key).ok()?;
                x509::extension(&authority.cert, "Name Constraints").map(|_| Arc::new(authority))
            };
            let authority = constrained.lock().entry((cert?, key?)).or_insert_with_key(read).clone()?;
            let names = Material::Pending(leaf.any()).names(look)?;
            let refused: Vec<_> = names.into_iter().filter(|name| forbids(&authority, name).unwrap_or(false)).collect();
            let help = "use a CA that may sign these names; clients would refuse the certificate";
            let message = || format!("the name constraints of its CA rule out {}", refused.join(", "));
            (!refused.is_empty()).then(|| CA_CONSTRAINTS.finding(message()).help(help))
        });
    }
}

/// Has the library judge a throwaway certificate for the one name.
fn forbids(authority: &Authority, name: &str) -> Result<bool> {
    let (subject, now, mut names) = (X509Name::builder()?.build(), Timestamp::now(), AltNames::default());
    if name.parse::<IpAddr>().is_ok() { &mut names.ips } else { &mut names.dns }.push(name.into());
    let mut probe = x509::start(&subject, &authority.key, now, now + SignedDuration::from_secs(1))?;
    names.extension(&subject)?.into_iter().try_for_each(|names| probe.append_extension(names))?;
    let mut store = X509StoreBuilder::new()?;
    store.add_cert(authority.cert.clone())?;
    store.set_flags(X509VerifyFlags::PARTIAL_CHAIN | X509VerifyFlags::NO_CHECK_TIME)?;
    let (store, probe, others) = (store.build(), authority.sign(probe)?, Stack::new()?);
    let error = X509StoreContext::new()?.init(&store, &probe, &others, |it| it.verify_cert().map(|_| it.error()))?;
    Ok(VIOLATIONS.contains(&error.as_raw()))
}
