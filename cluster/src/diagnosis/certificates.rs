//! The TLS link: the certificates in state, and those that are on the hosts.

use std::collections::{BTreeMap, HashSet};

use jiff::{SignedDuration, Timestamp};
use kprov_core::tls::NOTICE;
use kprov_kit::attrs::Attrs;
use kprov_kit::tls::x509;
use kprov_ssh::quote;
use openssl::nid::Nid;
use openssl::x509::X509;
use serde::Serialize;

use super::finding::{Checked, Finding};
use super::hosts::Hosts;
use super::subject::{Entry, Subject};
use super::{promptly, together};

/// Where state holds certificates. One that is in several places is listed under the first.
const HOLDERS: [(&str, &str); 4] = [
    ("tls_signer", "signing_public_pem"),
    ("tls_self_signed_cert", "cert_pem"),
    ("tls_locally_signed_cert", "cert_pem"),
    ("host_file", "content"),
];
/// A clock that is further off than this upsets tokens and fresh certificates.
const CLOCK_TOLERANCE: SignedDuration = SignedDuration::from_mins(5);
const NEXT_FILE: &str = "--next--";

#[derive(Serialize)]
pub struct Certificate {
    /// Its common name.
    pub name: String,
    pub resource: String,
    /// Whether it signed itself, or is one of a cluster's signers.
    pub authority: bool,
    pub expires: Timestamp,
    pub expired: bool,
    /// It is within 30 days of its end, and in the last quarter of its life.
    pub expires_soon: bool,
    #[serde(skip)]
    starts: Timestamp,
    #[serde(skip)]
    signature: Vec<u8>,
}

impl Certificate {
    /// The one that decides whether PEM text is of use: a chain's leaf, or the last of a set of CAs to expire.
    fn of(item: &Entry, pem: &str) -> Option<Certificate> {
        let all = X509::stack_from_pem(pem.as_bytes()).ok()?;
        let authority = all.first()?.issuer_name().try_cmp(all[0].subject_name()).ok()?.is_eq();
        let cert = if authority { all.iter().max_by_key(|cert| x509::timestamp(cert.not_after()))? } else { &all[0] };
        let (starts, expires) = (x509::timestamp(cert.not_before())?, x509::timestamp(cert.not_after())?);
        let name = cert.subject_name().entries_by_nid(Nid::COMMONNAME).next();
        let left = expires.duration_since(Timestamp::now());
        Some(Certificate {
            name: name.map(|name| String::from_utf8_lossy(name.data().as_slice()).into_owned()).unwrap_or_default(),
            resource: item.address.to_string(),
            authority: authority || &*item.address.kind == "tls_signer",
            expires,
            expired: !left.is_positive(),
            expires_soon: left.is_positive() && left <= NOTICE.min(expires.duration_since(starts) / 4),
            starts,
            signature: cert.signature().as_slice().to_vec(),
        })
    }

    fn is_valid_at(&self, time: Timestamp) -> bool {
        (self.starts..self.expires).contains(&time)
    }

    fn period(&self) -> String {
        format!("{:?} is valid from {} until {}", self.name, self.starts, self.expires)
    }
}

/// Each certificate in state once, the first to expire first.
pub fn inventory(subject: &Subject) -> Vec<(&Entry, Certificate)> {
    let (mut all, mut texts, mut signatures) = (Vec::new(), HashSet::new(), HashSet::new());
    for (kind, attribute) in HOLDERS {
        for item in subject.all_untyped(kind) {
            let pem = item.text(attribute);
            if pem.contains("BEGIN CERTIFICATE") && texts.insert(pem.trim()) {
                let new = Certificate::of(item, pem).filter(|cert| signatures.insert(cert.signature.clone()));
                all.extend(new.map(|cert| (item, cert)));
            }
        }
    }
    all.sort_by_key(|(_, cert)| cert.expires);
    all
}

/// The certificates that hosts have where kprov put one, and the time on those hosts.
pub struct Delivered<'a> {
    files: Vec<(&'a Entry, Certificate, Timestamp)>,
    unread: Vec<Finding>,
}

impl<'a> Delivered<'a> {
    pub async fn read(subject: &'a Subject) -> Delivered<'a> {
        let mut by_host: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for file in subject.all_untyped("host_file") {
            let named = [".crt", ".pem", ".cer"].iter().any(|end| file.text("path").ends_with(end));
            if named || file.text("content").starts_with("-----BEGIN CERTIFICATE") {
                by_host.entry(file.text("host")).or_default().push(file);
            }
        }
        let read = |files: Vec<&'a Entry>| async move {
            // Only certificates leave the host, though the file may hold a key too.
            let print = "sed -n '/^-----BEGIN CERTIFICATE-----/,/^-----END CERTIFICATE-----/p'";
            let prints = files.iter().map(|file| format!("echo {NEXT_FILE}; {print} {}\n", quote(file.text("path"))));
            let script = format!("date +%s\n{}:", prints.collect::<String>());
            let ask = async {
                let printed = subject.host_untyped(files[0])?.check(&script).await?;
                let mut parts = printed.split(NEXT_FILE);
                let clock = Timestamp::from_second(parts.next().unwrap_or_default().trim().parse()?)?;
                let found =
                    files.iter().zip(parts).filter_map(|(file, pem)| Some((*file, Certificate::of(file, pem)?, clock)));
                Ok(found.collect::<Vec<_>>())
            };
            promptly(ask).await.map_err(|why| {
                let cause = format!("the certificates on {} cannot be read", subject.host_name_untyped(files[0]));
                Finding::new(files[0], cause, "check that `date` and `sed` work there").seen(why)
            })
        };
        let mut delivered = Delivered { files: Vec::new(), unread: Vec::new() };
        for answer in together(by_host.into_values().map(read)).await {
            match answer {
                Ok(files) => delivered.files.extend(files),
                Err(finding) => delivered.unread.push(finding),
            }
        }
        delivered
    }

    pub fn is_invalid(&self, file: &Entry) -> bool {
        self.files.iter().any(|(item, cert, clock)| item.address == file.address && !cert.is_valid_at(*clock))
    }
}

fn renewal(item: &Entry, cert: &Certificate) -> &'static str {
    match &*item.address.kind {
        "tls_signer" => "run `kprov rotate ca`",
        "host_file" => "kprov did not issue it, so put a new one in the configuration and run `kprov apply`",
        _ if cert.authority => "run `kprov apply` to make it again, with all that it signed",
        _ => "run `kprov apply`, which renews it and needs only SSH",
    }
}

pub async fn check(subject: &Subject, hosts: &Hosts<'_>) -> Checked {
    let (stored, delivered, now) = (inventory(subject), hosts.certificates().await, Timestamp::now());
    let mut checked = Checked { warnings: delivered.unread.clone(), ..Checked::of(stored.len(), []) };
    // A CA that has expired takes all that it signed with it.
    let (mut authorities, mut leaves, mut named, mut skewed) = (Vec::new(), Vec::new(), HashSet::new(), HashSet::new());

    for (file, cert, clock) in &delivered.files {
        let host = subject.host_name_untyped(file);
        let wrong_clock = clock.duration_since(now).abs() > CLOCK_TOLERANCE;
        let clock_finding = || {
            let fix =
                format!("set the right time on both, as with `kprov ssh {host} -- sudo timedatectl set-ntp true`");
            let finding = Finding::new(file, format!("the clock of {host} differs from this machine's"), fix);
            finding.seen(format!("it says {clock}, and this machine says {now:.0}"))
        };
        if cert.is_valid_at(*clock) {
            checked.warnings.extend((wrong_clock && skewed.insert(host.clone())).then(clock_finding));
        } else if cert.is_valid_at(now) {
            let finding = clock_finding().seen(format!("in {}, {}", file.text("path"), cert.period()));
            checked.faults.extend(checked.faults.iter().all(|other| other.cause != finding.cause).then_some(finding));
        } else {
            let state = if cert.expired { "has expired" } else { "is not valid yet" };
            let origin = stored.iter().find(|(_, stored)| stored.signature == cert.signature);
            let (evidence, fix) = match origin {
                Some((item, cert)) => ("", renewal(item, cert)),
                None if file.attr("content").is_null() => ("", renewal(file, cert)),
                None => ("it is not the one that kprov delivered", "run `kprov apply` to deliver the right one again"),
            };
            let finding = Finding::new(file, format!("the certificate {} on {host} {state}", file.text("path")), fix);
            let finding = finding.seen(cert.period()).seen(evidence).seen(hosts.readers(file));
            if cert.authority { &mut authorities } else { &mut leaves }.push(finding);
            named.insert(&cert.signature);
        }
    }
    for (item, cert) in stored.iter().filter(|(_, cert)| !named.contains(&cert.signature)) {
        let finding = |state| {
            Finding::new(item, format!("the certificate of {:?} {state}", cert.name), renewal(item, cert))
                .seen(cert.period())
        };
        if cert.expired {
            if cert.authority { &mut authorities } else { &mut leaves }.push(finding("has expired".into()));
        } else if cert.expires_soon {
            checked.warnings.push(finding(format!("expires at {}", cert.expires)));
        }
    }
    checked.faults.extend(authorities.into_iter().chain(leaves));
    checked
}
