//! A zone's primary server: queries and RFC 2136 updates over TCP, signed and verified with TSIG.

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use hickory_proto::op::{Message, MessageType, OpCode, Query, ResponseCode};
use hickory_proto::rr::rdata::tsig::{TsigAlgorithm, TsigError};
use hickory_proto::rr::rdata::{CNAME, PTR, SRV, TXT};
use hickory_proto::rr::{DNSClass, Name, RData, Record, RecordType, TSigner};
use kprov_contract::prelude::*;
use kprov_kit::dns::data::{self, SetKey};
use kprov_ssh::{Dialer, Stream};
use tokio::io::{AsyncReadExt as _, AsyncWriteExt as _};

use super::objects::{Edit, Set, Tsig, Zone};

/// How many queries are in flight at once. BIND serves 23 per connection.
const WINDOW: usize = 20;
const PATIENCE: Duration = Duration::from_secs(20);
/// How far, in seconds, the server's clock may be from ours.
const FUDGE: u16 = 300;

pub struct Server {
    stream: Stream,
    /// For messages.
    label: String,
    origin: String,
    signer: Option<TSigner>,
    last_id: u16,
    /// Set while answers are owed. If it stays set, the stream is out of step.
    owed: bool,
    /// The data of values that were seen. Deleting TXT needs it, since text can be split in many ways.
    seen: HashMap<(SetKey, String), Vec<RData>>,
}

/// The signer for a zone's `tsig` argument.
pub fn signer(tsig: &Tsig) -> Result<TSigner> {
    let algorithm = match tsig.algorithm.as_deref().map(data::fold).as_deref() {
        None | Some("" | "hmac-sha256") => TsigAlgorithm::HmacSha256,
        Some("hmac-sha384") => TsigAlgorithm::HmacSha384,
        Some("hmac-sha512") => TsigAlgorithm::HmacSha512,
        _ => bail!("the TSIG algorithm must be hmac-sha256, hmac-sha384 or hmac-sha512"),
    };
    let secret = tsig.secret.as_ref().and_then(|text| STANDARD.decode(text.trim()).ok()).filter(|it| !it.is_empty());
    let secret = secret.context("the TSIG secret must be base64, as `tsig-keygen` prints it")?;
    let name = data::name(tsig.name.as_deref().unwrap_or("")).context("the TSIG key's name is not valid")?;
    Ok(TSigner::new(secret, algorithm, wire_name(&name)?, FUDGE)?)
}

impl Server {
    pub async fn connect(dialer: &Dialer, origin: String, zone: &Zone) -> Result<Server> {
        let (host, port) = (zone.server.as_ref().context("the zone has no `server`")?, zone.port);
        let label = format!("the DNS server {host} (port {port})");
        let signer = zone.tsig.as_ref().map(signer).transpose()?;
        let stream = dialer.connect(host, port).await.with_context(|| format!("cannot reach {label}"))?;
        Ok(Server { stream, label, origin, signer, last_id: 0, owed: false, seen: HashMap::new() })
    }

    pub async fn lookup(&mut self, keys: BTreeSet<SetKey>) -> Result<HashMap<SetKey, Set>> {
        // A wildcard answers for names that don't exist, so ask what it would say too.
        let wildcard = |key: &SetKey| {
            let (_, parent) = key.name.split_once('.').filter(|_| key.name != self.origin)?;
            Some(SetKey { name: format!("*.{parent}"), kind: key.kind.clone() }).filter(|wildcard| wildcard != key)
        };
        let wildcards: Vec<_> = keys.iter().map(wildcard).collect();
        let asked: BTreeSet<_> = keys.iter().chain(wildcards.iter().flatten()).collect();
        let answers = self.exchange(asked.iter().map(|key| query(key)).collect::<Result<_>>()?).await?;

        let mut sets = HashMap::new();
        for (key, answer) in asked.into_iter().zip(answers) {
            let code = answer.response_code;
            let is_answer = matches!(code, ResponseCode::NoError | ResponseCode::NXDomain);
            ensure!(
                is_answer && answer.authoritative && !answer.truncation,
                "{} has no authoritative answer for {key} ({code}); check that it is the primary of the zone {}",
                self.label,
                self.origin
            );
            let (name, kind) = (wire_name(&key.name)?, key.kind.parse::<RecordType>()?);
            let mut set = Set::default();
            for record in answer.answers.into_iter().filter(|it| it.name == name && it.record_type() == kind) {
                let value = text(&record.data);
                set.ttl = record.ttl;
                let forms = self.seen.entry((key.clone(), value.clone())).or_default();
                if !forms.contains(&record.data) {
                    forms.push(record.data);
                }
                set.values.insert(value);
            }
            sets.insert(key.clone(), set);
        }
        for (key, wildcard) in keys.iter().zip(&wildcards) {
            let alike = wildcard.as_ref().is_some_and(|wildcard| sets[wildcard] == sets[key]);
            if alike && !sets[key].values.is_empty() && !self.exists(&key.name).await? {
                sets.insert(key.clone(), Set::default());
            }
        }
        Ok(sets)
    }

    /// Asks with an update that has a prerequisite and no changes, which wildcards don't satisfy.
    async fn exists(&mut self, name: &str) -> Result<bool> {
        let mut in_use = Record::update0(wire_name(name)?, 0, RecordType::ANY);
        in_use.dns_class = DNSClass::ANY;
        Ok(self.update(vec![in_use], Vec::new()).await? == ResponseCode::NoError)
    }

    pub async fn apply(&mut self, edits: &[Edit]) -> Result<()> {
        let mut records = Vec::new();
        for edit in edits {
            let (Edit::Add(key, value, _) | Edit::Remove(key, value)) = edit;
            let name = wire_name(&key.name)?;
            // Some servers ignore a value that they already have, new TTL and all, so it goes first.
            for old in self.seen.get(&(key.clone(), value.clone())).into_iter().flatten() {
                let mut removal = Record::from_rdata(name.clone(), 0, old.clone());
                removal.dns_class = DNSClass::NONE;
                records.push(removal);
            }
            if let Edit::Add(.., ttl) = edit {
                records.push(Record::from_rdata(name, *ttl, rdata(&key.kind, value)?));
            }
        }
        self.update(Vec::new(), records).await.map(drop)
    }

    async fn update(&mut self, prerequisites: Vec<Record>, changes: Vec<Record>) -> Result<ResponseCode> {
        let mut message = Message::new(0, MessageType::Query, OpCode::Update);
        message.add_query(Query::query(wire_name(&self.origin)?, RecordType::SOA));
        (message.answers, message.authorities) = (prerequisites, changes);
        let code = self.exchange(vec![message]).await?[0].response_code;
        let hint = match code {
            ResponseCode::NoError | ResponseCode::NXDomain => return Ok(code),
            ResponseCode::Refused if self.signer.is_none() => "it may need a key: set the zone's `tsig`",
            ResponseCode::Refused => "check that the key may update this name, and that an A record's name has no `_`",
            ResponseCode::NotAuth | ResponseCode::NotZone => "check that it is the zone's primary",
            _ => "see its log; BIND needs a writable journal, and allows 100 values in a set (`max-records-per-type`)",
        };
        bail!("{} did not update the zone {} ({code}); {hint}", self.label, self.origin)
    }

    /// Sends the messages and returns their verified answers in the same order.
    async fn exchange(&mut self, mut messages: Vec<Message>) -> Result<Vec<Message>> {
        let mut answers = Vec::new();
        for window in messages.chunks_mut(WINDOW) {
            let answered = tokio::time::timeout(PATIENCE, self.round_trip(window)).await;
            let answered = answered.unwrap_or_else(|_| Err(anyhow!("no answer in {}s", PATIENCE.as_secs())));
            answers.extend(answered.with_context(|| format!("cannot use {}", self.label))?);
        }
        Ok(answers)
    }

    async fn round_trip(&mut self, messages: &mut [Message]) -> Result<Vec<Message>> {
        ensure!(!self.owed, "an earlier request went unanswered");
        let now = u64::try_from(jiff::Timestamp::now().as_second())?;
        let (mut out, mut waiting) = (Vec::new(), HashMap::new());
        for (at, message) in messages.iter_mut().enumerate() {
            self.last_id = self.last_id.wrapping_add(1);
            message.metadata.id = self.last_id;
            let verifier = self.signer.as_ref().map(|signer| message.finalize(signer, now)).transpose()?.flatten();
            let bytes = message.to_vec()?;
            // The encoder leaves out what doesn't fit, and only sets a flag.
            ensure!(!Message::from_vec(&bytes)?.truncation, "the update is too large");
            out.extend(u16::try_from(bytes.len())?.to_be_bytes());
            out.extend(bytes);
            waiting.insert(self.last_id, (at, verifier));
        }
        self.owed = true;
        self.stream.write_all(&out).await?;

        let mut answers = BTreeMap::new();
        while !waiting.is_empty() {
            let mut bytes = vec![0; self.stream.read_u16().await.context("it closed the connection")?.into()];
            self.stream.read_exact(&mut bytes).await?;
            let answer = Message::from_vec(&bytes).context("its answer is not DNS")?;
            let (at, verifier) = waiting.remove(&answer.id).context("it answered something that wasn't asked")?;
            match answer.signature().and_then(|signature| signature.data.error) {
                Some(TsigError::BadKey) => bail!("it doesn't know the TSIG key; check the key's name and algorithm"),
                Some(TsigError::BadTime) => bail!("its clock is over {FUDGE}s from this machine's, so TSIG fails"),
                Some(_) => bail!("it rejected the TSIG signature; check the key's secret"),
                None => {}
            }
            if verifier.is_some_and(|mut verifier| verifier.verify(&bytes).is_err()) {
                bail!("its answer ({}) is not signed with the TSIG key", answer.response_code);
            }
            answers.insert(at, answer);
        }
        self.owed = false;
        Ok(answers.into_values().collect())
    }
}

pub fn query(key: &SetKey) -> Result<Message> {
    let mut message = Message::new(0, MessageType::Query, OpCode::Query);
    message.add_query(Query::query(wire_name(&key.name)?, key.kind.parse()?));
    Ok(message)
}

fn wire_name(name: &str) -> Result<Name> {
    Ok(Name::from_labels(name.split('.').filter(|label| !label.is_empty()).map(str::as_bytes))?)
}

fn rdata(kind: &str, value: &str) -> Result<RData> {
    Ok(match kind {
        "A" => RData::A(value.parse()?),
        "AAAA" => RData::AAAA(value.parse()?),
        "CNAME" => RData::CNAME(CNAME(wire_name(value)?)),
        "PTR" => RData::PTR(PTR(wire_name(value)?)),
        "SRV" => {
            let ([priority, weight, port], target) = data::srv(value)?;
            RData::SRV(SRV::new(priority, weight, port, wire_name(target)?))
        }
        _ => RData::TXT(TXT::try_new(data::strings(value).into_iter())?),
    })
}

/// The canonical form of a record's data.
pub fn text(data: &RData) -> String {
    let name = |name: &Name| name.iter().map(|it| String::from_utf8_lossy(it).to_ascii_lowercase()).join(".") + ".";
    match data {
        RData::CNAME(CNAME(target)) | RData::PTR(PTR(target)) => name(target),
        RData::SRV(srv) => format!("{} {} {} {}", srv.priority, srv.weight, srv.port, name(&srv.target)),
        RData::TXT(txt) => String::from_utf8_lossy(&txt.txt_data.concat()).into_owned(),
        other => other.to_string(),
    }
}
