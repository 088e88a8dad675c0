//! The guest: its addresses, and turning it on and off.

use std::net::IpAddr;
use std::time::Duration;

use anyhow::{Context as _, Result};
use ipnet::IpNet;
use kprov_contract::{Context, Interrupted, Poll};
use kprov_kit::attrs::Attrs;
use kprov_lang::Value;

use super::machine::Machine;
use crate::client::{Client, Fault};
use crate::properties::TASK_TIMEOUT;

/// `kprov/flatcar` has a unit that sets it.
const HOST_KEY: &str = "guestinfo.kprov.host_key";

pub fn range(text: &str) -> Option<IpNet> {
    text.parse().ok().or_else(|| text.parse::<IpAddr>().ok().map(IpNet::from))
}

fn minutes(object: &Value, name: &str) -> Duration {
    Duration::from_mins(object.int(name).try_into().unwrap_or(0))
}

/// How long to wait for the guest's address, if at all.
pub fn patience(object: &Value) -> Option<Duration> {
    Some(minutes(object, "wait_for_guest_net_timeout").max(minutes(object, "wait_for_guest_ip_timeout")))
        .filter(|time| !time.is_zero())
}

/// The addresses of the machine's own interfaces, IPv4 first. Bridges and pods inside it don't count.
pub fn addresses(machine: &Machine, object: &Value) -> Vec<String> {
    let guest = machine.props.get("guest");
    let cards = guest.each("net").filter(|card| card.int("deviceConfigId") >= 0);
    let mut reported: Vec<_> = cards.flat_map(|card| card.each("ipAddress")).collect();
    if reported.is_empty() {
        reported.extend(guest.each("ipAddress"));
    }
    let unusable = ["0.0.0.0/8", "127.0.0.0/8", "169.254.0.0/16", "fe80::/10", "::/127"];
    let ignored: Vec<_> = object.texts("ignored_guest_ips").chain(unusable).filter_map(range).collect();
    let mut addresses: Vec<IpAddr> = reported.iter().filter_map(|address| address.text.parse().ok()).collect();
    addresses.retain(|address| machine.power() == "on" && !ignored.iter().any(|range| range.contains(address)));
    addresses.sort_by_key(IpAddr::is_ipv6);
    addresses.iter().map(IpAddr::to_string).collect()
}

/// The SSH host keys that the guest has published.
pub fn host_keys(machine: &Machine) -> Poll<String> {
    match machine.setting(HOST_KEY).filter(|keys| !keys.trim().is_empty()) {
        Some(keys) => Poll::Ready(keys.into()),
        None => Poll::Pending(format!("the guest has not set {HOST_KEY}")),
    }
}

pub async fn wait_for_address(client: &Client, ctx: &Context, machine: &Machine, object: &Value) -> Result<()> {
    let Some(timeout) = patience(object) else { return Ok(()) };
    let needs_gateway = object.int("wait_for_guest_net_timeout") > 0 && object.flag("wait_for_guest_net_routable");
    ctx.wait_for("the guest's address", timeout, || async {
        let machine = machine.reload(client).await?;
        let guest = machine.props.get("guest");
        let mut routes = guest.each("ipStack").flat_map(|stack| stack.get("ipRouteConfig").each("ipRoute"));
        Ok(match addresses(&machine, object).first() {
            None if guest.str("toolsRunningStatus") == "guestToolsRunning" => Poll::Pending("it has none".into()),
            None => Poll::Pending("VMware Tools is not running in it".into()),
            Some(address)
                if needs_gateway
                    && !routes.any(|route| route.int("prefixLength") == 0 && route.has("gateway/ipAddress")) =>
            {
                Poll::Pending(format!("it has {address} but no default gateway"))
            }
            Some(_) => Poll::Ready(()),
        })
    })
    .await
}

pub async fn set_power(client: &Client, ctx: &Context, machine: &Machine, on: bool) -> Result<()> {
    let (method, what, state) =
        if on { ("PowerOnVM_Task", "the power-on", "on") } else { ("PowerOffVM_Task", "the power-off", "off") };
    match client.task(ctx, what, TASK_TIMEOUT, Client::request(method, &machine.moref)).await {
        Err(error) if Fault::is(&error, "InvalidPowerState") && machine.reload(client).await?.power() == state => {
            Ok(())
        }
        outcome => outcome.map(drop),
    }
}

pub async fn shut_down(client: &Client, ctx: &Context, machine: &Machine, object: &Value) -> Result<()> {
    let gently = async {
        client.call(Client::request("ShutdownGuest", &machine.moref)).await?;
        ctx.wait_for("the guest to shut down", minutes(object, "shutdown_wait_timeout"), || async {
            Ok(if machine.reload(client).await?.power() == "off" {
                Poll::Ready(())
            } else {
                Poll::Pending("it is running".into())
            })
        })
        .await
    };
    match gently.await {
        Err(error) if object.flag("force_power_off") && !error.is::<Interrupted>() => {
            set_power(client, ctx, machine, false).await
        }
        outcome => outcome.context("the guest did not shut down, and `force_power_off` is false"),
    }
}
