//! What may cross a lab's bridge. Every rule names that bridge, so no other traffic is affected.

use std::fs;

use anyhow::{Result, ensure};
use ipnet::Ipv4Net;

use super::system::{self, command, run};

/// Replies come in on the uplink, so NAT takes a host-wide setting, which is for the user to change.
pub fn check_nat() -> Result<()> {
    ensure!(
        fs::read_to_string("/proc/sys/net/ipv4/ip_forward")?.trim() == "1",
        "NAT needs this machine to forward packets, and kprov changes no host-wide setting; \
         run `sysctl -w net.ipv4.ip_forward=1`, or turn `nat` off"
    );
    Ok(())
}

pub fn install(bridge: &str, cidr: Ipv4Net, nat: bool) -> Result<()> {
    let (mut outward, mut masquerade) = (format!("iifname {bridge} reject"), String::new());
    if nat {
        outward = format!("iifname {bridge} accept; oifname {bridge} ct state established,related accept");
        let leaving = format!("ip saddr {cidr} ip daddr != {cidr} oifname != {bridge}");
        masquerade = format!("chain out {{ type nat hook postrouting priority 100; {leaving} masquerade; }}");
    }
    let rules = format!(
        "{}table ip {bridge} {{
            chain cross {{
                type filter hook forward priority 0
                iifname {bridge} oifname {bridge} accept
                {outward}
                oifname {bridge} drop
            }}
            {masquerade}
        }}\n",
        drop_table(bridge)
    );
    system::feed(command("nft").args(["--file", "-"]), &rules)?;

    // Docker and ufw drop whatever is forwarded, bridged traffic included, and one table can't overrule another.
    let forward = iptables_forward();
    for side in ["-i", "-o"] {
        if forward.starts_with("-P FORWARD DROP") && !forward.contains(&format!("{side} {bridge} -j ACCEPT")) {
            iptables("-I", side, bridge)?;
        }
    }
    Ok(())
}

pub fn is_installed(bridge: &str) -> Result<bool> {
    Ok(run(command("nft").args(["list", "tables", "ip"]))?.split_whitespace().any(|word| word == bridge))
}

pub fn remove(bridge: &str) -> Result<()> {
    let forward = iptables_forward();
    for side in ["-i", "-o"] {
        if forward.contains(&format!("{side} {bridge} -j ACCEPT")) {
            iptables("-D", side, bridge)?;
        }
    }
    system::feed(command("nft").args(["--file", "-"]), &drop_table(bridge)).map(drop)
}

/// Adding it first makes the deletion succeed whether or not it exists.
fn drop_table(name: &str) -> String {
    format!("add table ip {name}\ndelete table ip {name}\n")
}

/// Empty where there is no iptables.
fn iptables_forward() -> String {
    run(command("iptables").args(["--wait", "-S", "FORWARD"])).unwrap_or_default()
}

fn iptables(action: &str, side: &str, bridge: &str) -> Result<()> {
    run(command("iptables").args(["--wait", action, "FORWARD", side, bridge, "-j", "ACCEPT"])).map(drop)
}
