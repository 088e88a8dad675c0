//! The TLS link: the certificates in state, and those that are on the hosts.

use kprov_core::tls::NOTICE;
use openssl::nid::Nid;
use openssl::x509::X509;

use super::prelude::*;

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
            authority: authority || *item.address.kind == *Signer::TYPE_NAME,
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

fn texts<R: Typed + Includes<S>, S>(subject: &Subject, field: Field<S, Str>) -> impl Iterator<Item = (&Entry, &str)> {
    subject.all::<R>().iter().filter_map(move |item| Some((&item.entry, item.view().text(field)?)))
}

/// Each certificate in state once, the first to expire first. One that is in several places is listed under the first.
pub fn inventory(subject: &Subject) -> Vec<(&Entry, Certificate)> {
    let held = texts::<Signer, _>(subject, Signer::SIGNING_PUBLIC_PEM)
        .chain(texts::<SelfSignedCert, _>(subject, Issuance::CERT_PEM))
        .chain(texts::<LocallySignedCert, _>(subject, Issuance::CERT_PEM))
        .chain(texts::<HostFile, _>(subject, HostFile::CONTENT));
    let (mut seen, mut signatures) = (HashSet::new(), HashSet::new());
    (held.filter(|(_, pem)| pem.contains("BEGIN CERTIFICATE") && seen.insert(pem.trim())))
        .filter_map(|(entry, pem)| Some((entry, Certificate::of(entry, pem)?)))
        .filter(|(_, cert)| signatures.insert(cert.signature.clone()))
        .sorted_by_key(|(_, cert)| cert.expires)
        .collect()
}

/// The certificates that hosts have where kprov put one, and the time on those hosts.
pub struct Delivered<'a> {
    files: Vec<(&'a Item<HostFile>, Certificate, Timestamp)>,
    unread: Vec<Finding>,
}

impl<'a> Delivered<'a> {
    pub async fn read(subject: &'a Subject, lost: &HashSet<&str>) -> Delivered<'a> {
        let mut by_host: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for file in subject.all::<HostFile>().iter().filter(|file| !lost.contains(&*file.on.host)) {
            let named = [".crt", ".pem", ".cer"].iter().any(|end| file.path.ends_with(end));
            if named || file.content.as_ref().is_some_and(|text| text.starts_with("-----BEGIN CERTIFICATE")) {
                by_host.entry(&*file.on.host).or_default().push(file);
            }
        }
        let read = |files: Vec<&'a Item<HostFile>>| async move {
            // Only certificates leave the host, though the file may hold a key too.
            let print = "sed -n '/^-----BEGIN CERTIFICATE-----/,/^-----END CERTIFICATE-----/p'";
            let prints = files.iter().map(|file| format!("echo {NEXT_FILE}; {print} {}\n", quote(&file.path)));
            let script = format!("date +%s\n{}:", prints.collect::<String>());
            let ask = async {
                let printed = subject.host(&files[0].on.host)?.check(&script).await?;
                let mut parts = printed.split(NEXT_FILE);
                let clock = Timestamp::from_second(parts.next().unwrap_or_default().trim().parse()?)?;
                let found =
                    |(file, pem): (&&'a Item<HostFile>, _)| Some((*file, Certificate::of(&file.entry, pem)?, clock));
                Ok(files.iter().zip(parts).filter_map(found).collect_vec())
            };
            promptly(ask).await.map_err(|why| {
                let cause = format!("the certificates on {} cannot be read", subject.host_name(&files[0].on.host));
                Finding::new(files[0], cause, "check that `date` and `sed` work there").seen(why)
            })
        };
        let answers = together(by_host.into_values().map(read)).await;
        let (files, unread): (Vec<_>, _) = answers.into_iter().partition_result();
        Delivered { files: files.into_iter().flatten().collect(), unread }
    }

    pub fn is_invalid(&self, file: &Entry) -> bool {
        self.files.iter().any(|(item, cert, clock)| item.entry.address == file.address && !cert.is_valid_at(*clock))
    }
}

fn renewal(item: &Entry, cert: &Certificate) -> &'static str {
    match &*item.address.kind {
        Signer::TYPE_NAME => "run `kprov rotate ca`",
        HostFile::TYPE_NAME => "kprov did not issue it, so put a new one in the configuration and run `kprov apply`",
        _ if cert.authority => "run `kprov apply` to make it again, with all that it signed",
        _ => "run `kprov apply`, which renews it and needs only SSH",
    }
}

pub async fn check(subject: &Subject, delivered: &Delivered<'_>) -> Checked {
    let (stored, now) = (inventory(subject), Timestamp::now());
    let mut checked = Checked { warnings: delivered.unread.clone(), ..Checked::of(stored.len(), []) };
    // A CA that has expired takes all that it signed with it.
    let (mut authorities, mut leaves, mut named, mut skewed) = (Vec::new(), Vec::new(), HashSet::new(), HashSet::new());

    // Those that one command renews are one cause.
    let expired = stored.iter().filter(|(_, cert)| cert.expired).count();
    let expiry = |finding: Finding, fix| {
        let others = if expired > 1 { format!("{expired} certificates have expired in all") } else { String::new() };
        finding.seen(others).unless([Piece::Expiry(fix)]).breaks([Piece::Expiry(fix)])
    };

    for (file, cert, clock) in &delivered.files {
        let host = subject.host_name(&file.on.host);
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
            let finding = clock_finding().seen(format!("in {}, {}", file.path, cert.period()));
            let own = Piece::Clock(host.clone());
            checked.faults.push(finding.unless([own.clone()]).breaks([own]).on_host(&host));
        } else {
            let state = if cert.expired { "has expired" } else { "is not valid yet" };
            let origin = stored.iter().find(|(_, stored)| stored.signature == cert.signature);
            let (evidence, fix) = match origin {
                Some((item, cert)) => ("", renewal(item, cert)),
                None if file.content.is_none() => ("", renewal(&file.entry, cert)),
                None => ("it is not the one that kprov delivered", "run `kprov apply` to deliver the right one again"),
            };
            let finding = Finding::new(file, format!("the certificate {} on {host} {state}", file.path), fix);
            let finding = finding.seen(cert.period()).seen(evidence).seen(subject.readers(file)).on_host(&host);
            let finding = if origin.is_some() && cert.expired { expiry(finding, fix) } else { finding };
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
            if cert.authority { &mut authorities } else { &mut leaves }
                .push(expiry(finding("has expired".into()), renewal(item, cert)).breaks([Piece::Credentials]));
        } else if cert.expires_soon {
            checked.warnings.push(finding(format!("expires at {}", cert.expires)));
        }
    }
    checked.faults.extend(authorities.into_iter().chain(leaves));
    checked
}
