//! `gate_tcp`: a port accepts connections.

use kprov_contract::prelude::*;

use super::gate::{CLOSES_A_TURN, Condition, Gate, Viewpoint, plan_via};

/// Waits until a TCP port accepts connections.
#[derive(Schema, Clone)]
#[schema(resource = "gate_tcp", role = Gate { rank: CLOSES_A_TURN })]
pub struct GateTcp {
    /// `HOST:PORT`, with an IPv6 address in brackets.
    pub address: String,
    /// Names of hosts. It connects from the first that gets through.
    #[schema(optional)]
    pub via: Vec<String>,
    #[schema(flatten)]
    pub gate: Gate,
}

impl Condition for GateTcp {
    fn plan(draft: &mut Draft<Self>) -> Result<(), Diagnostic> {
        plan_via(draft, Self::VIA)?;
        check_address(draft, Self::ADDRESS)
    }

    fn gate(&self) -> (&Gate, &[String]) {
        (&self.gate, &self.via)
    }

    fn describe(&self) -> String {
        format!("a connection to {}", self.address)
    }

    async fn look(&self, from: &Viewpoint) -> Result<Poll<()>> {
        let (host, port) = split(&self.address)?;
        let connected = from.dialer.connect(host, port).await;
        Ok(connected.map_or_else(|error| Poll::Pending(format!("{error:#}")), |_| Poll::Ready(())))
    }
}

pub fn check_address<C>(draft: &Draft<C>, field: Field<C, String>) -> Result<(), Diagnostic> {
    draft.text(field).map(split).transpose().map(drop).map_err(|error| draft.invalid(field, error.to_string()))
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
