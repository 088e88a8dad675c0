//! Certificates that end later than their CA.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use jiff::{SignedDuration, Timestamp};
use kprov_contract::{Look, Review};
use kprov_kit::attrs::Attrs;
use kprov_kit::tls::x509;
use kprov_lang::Value;

use super::material::Material;
use crate::codes::OUTLIVES_CA;

/// A CA and a certificate with the same lifetime are issued moments apart.
const SLACK: SignedDuration = SignedDuration::from_hours(1);

pub fn check(review: &mut Review) {
    // A few CAs sign everything, so each is read once.
    let (ends, now) = (Arc::new(Mutex::new(HashMap::new())), review.now);
    for leaf in review.planned("tls_locally_signed_cert") {
        let ends = ends.clone();
        review.judge(leaf, "validity_period_hours", move |look| {
            let authority = match Material::of(look, look.subject.object.attr("ca_cert_pem"))? {
                Material::Pending(authority) => end(look, authority.object, now)?,
                Material::Text(text) => {
                    let mut ends = ends.lock().expect("no holder panics");
                    (*ends.entry(text).or_insert_with_key(|text| x509::expiry(text)))?
                }
            };
            (end(look, look.subject.object, now)?.duration_since(authority) > SLACK).then(|| {
                let message = format!("it outlives its CA, and stops working on {}", authority.strftime("%F"));
                OUTLIVES_CA.finding(message).help("shorten its validity, or rotate the CA before then")
            })
        });
    }
}

/// When a planned certificate ends, if it is issued now or has been already.
fn end(look: &Look, certificate: &Value, now: Timestamp) -> Option<Timestamp> {
    certificate.text("validity_end_time").parse().ok().or_else(|| {
        let hours = look.at(certificate.attr("validity_period_hours")).as_i64()?;
        now.checked_add(SignedDuration::try_from_hours(hours)?).ok()
    })
}
