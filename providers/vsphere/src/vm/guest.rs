//! The guest: waiting for it, and turning it on and off.

use kprov_contract::prelude::*;

use super::machine::Machine;
use super::schema::Vm;
use crate::client::{Client, Fault};

/// `kprov/flatcar` has a unit that sets it.
const HOST_KEY: &str = "guestinfo.kprov.host_key";

fn minutes(count: i64) -> Duration {
    Duration::from_mins(count.try_into().unwrap_or(0))
}

/// The SSH host keys that the guest has published.
pub fn host_keys(machine: &Machine) -> Poll<String> {
    match machine.setting(HOST_KEY).filter(|keys| !keys.trim().is_empty()) {
        Some(keys) => Poll::Ready(keys.into()),
        None => Poll::Pending(format!("the guest has not set {HOST_KEY}")),
    }
}

pub async fn wait_for_address(client: &Client, ctx: &Context, machine: &Machine, vm: &Vm) -> Result<()> {
    let timeout = minutes(vm.wait_for_guest_net_timeout.max(vm.wait_for_guest_ip_timeout));
    let needs_gateway = vm.wait_for_guest_net_timeout > 0 && vm.wait_for_guest_net_routable;
    let look = || async {
        let machine = machine.reload(client).await?;
        let guest = machine.props.get("guest");
        let mut routes = guest.each("ipStack").flat_map(|stack| stack.get("ipRouteConfig").each("ipRoute"));
        let has_gateway = routes.any(|route| route.int("prefixLength") == 0 && route.has("gateway/ipAddress"));
        Ok(match machine.addresses(vm).first() {
            None if guest.str("toolsRunningStatus") == "guestToolsRunning" => Poll::Pending("it has none".into()),
            None => Poll::Pending("VMware Tools is not running in it".into()),
            Some(_) if has_gateway || !needs_gateway => Poll::Ready(()),
            Some(address) => Poll::Pending(format!("it has {address} but no default gateway")),
        })
    };
    if timeout.is_zero() { Ok(()) } else { ctx.wait_for("the guest's address", timeout, look).await }
}

pub async fn set_power(client: &Client, ctx: &Context, machine: &Machine, on: bool) -> Result<()> {
    let (method, what, state) =
        if on { ("PowerOnVM_Task", "the power-on", "on") } else { ("PowerOffVM_Task", "the power-off", "off") };
    match client.task(ctx, what, machine.moref.request(method)).await {
        Err(error) if Fault::is(&error, "InvalidPowerState") && machine.reload(client).await?.power() == state => {
            Ok(())
        }
        outcome => outcome.map(drop),
    }
}

pub async fn shut_down(client: &Client, ctx: &Context, machine: &Machine, vm: &Vm) -> Result<()> {
    let gently = async {
        client.call(machine.moref.request("ShutdownGuest")).await?;
        let look = || async {
            let is_off = machine.reload(client).await?.power() == "off";
            Ok(if is_off { Poll::Ready(()) } else { Poll::Pending("it is running".into()) })
        };
        ctx.wait_for("the guest to shut down", minutes(vm.shutdown_wait_timeout), look).await
    };
    match gently.await {
        Err(error) if vm.force_power_off && !error.is::<Interrupted>() => set_power(client, ctx, machine, false).await,
        outcome => outcome.context("the guest did not shut down, and `force_power_off` is false"),
    }
}
