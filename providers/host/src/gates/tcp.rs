//! `gate_tcp`: a port accepts connections.

use anyhow::{Context as _, Result};
use async_trait::async_trait;
use kprov_contract::dynamic::Draft;
use kprov_contract::{Attr, Poll, Schema};
use kprov_kit::attrs::Attrs;
use kprov_lang::{Diagnostic, Type, Value};

use super::{CLOSES_A_TURN, Condition, Viewpoint, via_attribute};

pub struct Tcp;

#[async_trait]
impl Condition for Tcp {
    fn schema(&self) -> Schema {
        let address = Attr::required("address", Type::String, "`HOST:PORT`, with an IPv6 address in brackets.");
        Schema::new("gate_tcp", "Waits until a TCP port accepts connections.", [address, via_attribute()])
            .role(CLOSES_A_TURN)
    }

    fn plan(&self, draft: &mut Draft) -> Result<(), Diagnostic> {
        match draft.get("address").as_str().map(split) {
            Some(Err(error)) => Err(draft.invalid("address", error.to_string())),
            _ => Ok(()),
        }
    }

    fn describe(&self, gate: &Value) -> String {
        format!("a connection to {}", gate.text("address"))
    }

    async fn look(&self, gate: &Value, from: &Viewpoint) -> Result<Poll<()>> {
        let (host, port) = split(gate.text("address"))?;
        Ok(match from.dialer.connect(host, port).await {
            Ok(_) => Poll::Ready(()),
            Err(error) => Poll::Pending(format!("{error:#}")),
        })
    }
}

pub fn split(address: &str) -> Result<(&str, u16)> {
    let parse = || {
        let (host, port) = address.rsplit_once(':')?;
        let bracketed = host.strip_prefix('[').and_then(|host| host.strip_suffix(']'));
        let plain = !host.is_empty() && !host.contains([':', '/', ' ']);
        Some((bracketed.or(plain.then_some(host))?, port.parse().ok().filter(|port| *port > 0)?))
    };
    parse().with_context(|| format!("{address:?} is not an address such as \"cp1.example.test:6443\""))
}
