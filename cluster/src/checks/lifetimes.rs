//! Certificates that end later than their CA.

use super::material::{Material, issuance};
use crate::prelude::*;

/// A CA and a certificate with the same lifetime are issued moments apart.
const SLACK: SignedDuration = SignedDuration::from_hours(1);

pub fn check(review: &mut Review) {
    // A few CAs sign everything, so each is read once.
    let (ends, now) = (Arc::new(Mutex::new(HashMap::new())), review.now);
    for leaf in review.planned::<LocallySignedCert>() {
        let ends = ends.clone();
        review.judge(leaf, Issuance::VALIDITY_PERIOD_HOURS.name, move |look, leaf| {
            let authority = match Material::of(look, leaf.value(LocallySignedCert::CA_CERT_PEM))? {
                Material::Pending(authority) => end(look, issuance(authority)?, now)?,
                Material::Text(text) => (*ends.lock().entry(text).or_insert_with_key(|text| x509::expiry(text)))?,
            };
            (end(look, leaf.object().part(), now)?.duration_since(authority) > SLACK).then(|| {
                let message = format!("it outlives its CA, and stops working on {}", authority.strftime("%F"));
                OUTLIVES_CA.finding(message).help("shorten its validity, or rotate the CA before then")
            })
        });
    }
}

/// When a planned certificate ends, if it is issued now or has been already.
fn end(look: &Look, certificate: Partial<Issuance>, now: Timestamp) -> Option<Timestamp> {
    certificate.text(Issuance::VALIDITY_END_TIME).and_then(|end| end.parse().ok()).or_else(|| {
        let hours = look.at(certificate.value(Issuance::VALIDITY_PERIOD_HOURS)).as_i64()?;
        now.checked_add(SignedDuration::try_from_hours(hours)?).ok()
    })
}
