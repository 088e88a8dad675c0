//! Looking a name up the way that programs on a machine would.

use std::net::IpAddr;

use hickory_proto::op::{Message, ResponseCode};
use hickory_proto::rr::RecordType;
use kprov_contract::prelude::*;
use kprov_kit::dns::data::SetKey;
use kprov_ssh::{Host, quote};
use tokio::io::{AsyncReadExt as _, AsyncWriteExt as _};

use super::gate::Viewpoint;
use crate::dns::server::{query, text};
use crate::host::script::ADDRESSES_OF;

const QUERY_TIMEOUT: Duration = Duration::from_secs(12);
/// The resolver library ignores any more `nameserver` lines than this.
const MOST_SERVERS: usize = 3;

pub struct Resolver<'a> {
    pub from: &'a Viewpoint,
    pub server: Option<(&'a str, u16)>,
}

/// A record set as `host` sees it, from its own resolver or else from port 53 of `server`.
pub async fn resolve(host: &Host, server: Option<&str>, key: &SetKey) -> Result<BTreeSet<String>> {
    let from = &Viewpoint { host: Some(host.clone()), dialer: host.dialer(), applying: false };
    Resolver { from, server: server.map(|server| (server, 53)) }.lookup(key).await
}

impl Resolver<'_> {
    /// The values of a record set, in canonical form.
    pub async fn lookup(&self, key: &SetKey) -> Result<BTreeSet<String>> {
        if let Some((server, port)) = self.server {
            return self.ask(server, port, key).await;
        }
        if let kind @ ("A" | "AAAA") = &*key.kind {
            let addresses = self.addresses(key.name.trim_end_matches('.')).await?;
            return Ok(addresses.iter().filter(|ip| ip.is_ipv4() == (kind == "A")).map(IpAddr::to_string).collect());
        }
        let conf = match &self.from.host {
            Some(host) => host.check("cat /etc/resolv.conf").await?,
            None => tokio::fs::read_to_string("/etc/resolv.conf").await.context("cannot read /etc/resolv.conf")?,
        };
        let servers = conf.lines().filter_map(|line| line.strip_prefix("nameserver")?.split_whitespace().next());
        let mut answer = Err(anyhow!("/etc/resolv.conf names no nameserver"));
        for server in servers.take(MOST_SERVERS).collect::<Vec<_>>() {
            answer = self.ask(server, 53, key).await;
            if answer.is_ok() {
                break;
            }
        }
        answer
    }

    /// Makes a host's own cache forget that a name was missing. Caches further away keep that for as
    /// long as the zone's SOA record says.
    pub async fn flush(&self) {
        if let Some(host) = self.from.host.as_ref().filter(|_| self.server.is_none()) {
            let _ = host.run("[ ! -d /run/systemd/resolve ] || resolvectl flush-caches; nscd -i hosts").await;
        }
    }

    /// Addresses come from the C library, so that /etc/hosts counts.
    async fn addresses(&self, name: &str) -> Result<Vec<IpAddr>> {
        let Some(host) = &self.from.host else {
            let found = tokio::net::lookup_host((name, 0)).await;
            return Ok(found.into_iter().flatten().map(|found| found.ip()).collect());
        };
        let printed = host.check(&format!("{ADDRESSES_OF}\naddresses_of {}", quote(name))).await?;
        Ok(printed.lines().filter_map(|line| line.split_whitespace().find_map(|word| word.parse().ok())).collect())
    }

    async fn ask(&self, server: &str, port: u16, key: &SetKey) -> Result<BTreeSet<String>> {
        let mut question = query(key)?;
        question.metadata.recursion_desired = true;
        let bytes = question.to_vec()?;
        let exchange = async {
            let mut stream = self.from.dialer.connect(server, port).await?;
            stream.write_all(&[&u16::try_from(bytes.len())?.to_be_bytes(), &bytes[..]].concat()).await?;
            let mut answer = vec![0; stream.read_u16().await?.into()];
            stream.read_exact(&mut answer).await?;
            anyhow::Ok(Message::from_vec(&answer)?)
        };
        let answer = tokio::time::timeout(QUERY_TIMEOUT, exchange).await.unwrap_or_else(|_| Err(anyhow!("timed out")));
        let answer = answer.with_context(|| format!("cannot ask the DNS server {server} over TCP"))?;
        let code = answer.response_code;
        ensure!(matches!(code, ResponseCode::NoError | ResponseCode::NXDomain), "the DNS server {server} says: {code}");
        let kind: RecordType = key.kind.parse()?;
        let records = answer.answers.iter().filter(|record| record.record_type() == kind);
        Ok(records.map(|record| text(&record.data)).collect())
    }
}
