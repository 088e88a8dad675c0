//! Address ranges: which are valid, which are taken, and what goes where in one.

use std::net::Ipv4Addr;

use anyhow::{Context as _, Result, bail, ensure};
use ipnet::Ipv4Net;
use serde::Deserialize;

use super::system;

/// A range that is in use, and by what.
pub type Taken = (Ipv4Net, String);

pub fn parse(text: &str) -> Result<Ipv4Net> {
    let cidr: Ipv4Net = text.parse().ok().with_context(|| format!("{text:?} is not a range like 10.77.0.0/24"))?;
    ensure!((8..=30).contains(&cidr.prefix_len()), "the prefix of {cidr} must be from /8 to /30");
    ensure!(cidr == cidr.trunc(), "{cidr} is not the start of its range; write {}", cidr.trunc());
    ensure!(!matches!(cidr.addr().octets()[0], 0 | 127 | 224..), "{cidr} is reserved; use a private range");
    Ok(cidr)
}

pub fn gateway(cidr: Ipv4Net) -> Ipv4Addr {
    Ipv4Addr::from_bits(cidr.network().to_bits() + 1)
}

pub fn check_address(cidr: Ipv4Net, address: Ipv4Addr) -> Result<()> {
    let first = Ipv4Addr::from_bits(gateway(cidr).to_bits() + 1);
    let last = Ipv4Addr::from_bits(cidr.broadcast().to_bits() - 1);
    let fits = (first..=last).contains(&address);
    ensure!(fits, "{address} is not among the machine addresses of {cidr}, {first} to {last}");
    Ok(())
}

/// An address keeps its MAC, so that neighbours reach a replacement at once.
pub fn mac(address: Ipv4Addr) -> String {
    let [a, b, c, d] = address.octets();
    format!("02:6b:{a:02x}:{b:02x}:{c:02x}:{d:02x}")
}

/// The wanted range if it is free, or with none wanted, the first free /24 of 10.77.0.0/16.
pub fn choose(wanted: Option<Ipv4Net>, taken: &[Taken]) -> Result<Ipv4Net> {
    let clash = |cidr: &Ipv4Net| taken.iter().find(|(other, _)| other.contains(cidr) || cidr.contains(other));
    let Some(cidr) = wanted else {
        let mut ranges = (0..=255).map(|third| Ipv4Net::new_assert(Ipv4Addr::new(10, 77, third, 0), 24));
        return ranges.find(|cidr| clash(cidr).is_none()).context("no /24 of 10.77.0.0/16 is free; set `cidr`");
    };
    if let Some((other, user)) = clash(&cidr) {
        bail!("{cidr} overlaps {other}, which belongs to {user}; choose another `cidr`, or leave it out");
    }
    Ok(cidr)
}

/// The ranges that the host routes, apart from those on `bridge`.
pub fn routes(bridge: &str) -> Result<Vec<Taken>> {
    #[derive(Deserialize)]
    struct Route {
        dst: String,
        #[serde(default)]
        dev: String,
    }
    let routes: Vec<Route> = serde_json::from_str(&system::ip("-4 -json route show table all")?)?;
    let taken = routes.into_iter().filter(|route| route.dev != bridge).filter_map(|Route { dst, dev }| {
        let range: Ipv4Net = dst.parse().or_else(|_| format!("{dst}/32").parse()).ok()?;
        // VPNs spell a default route as two halves.
        (range.prefix_len() >= 8).then(|| (range, format!("this machine's route on {dev}")))
    });
    Ok(taken.collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_free_range_is_chosen() {
        let taken = ["10.77.0.0/23", "10.77.2.9/32"].map(|range| (range.parse().unwrap(), "eth0".to_string()));
        assert_eq!(choose(None, &taken).unwrap().to_string(), "10.77.3.0/24");
        for wanted in ["10.0.0.0/8", "10.77.1.128/25"] {
            assert!(choose(parse(wanted).ok(), &taken).unwrap_err().to_string().contains("overlaps 10.77.0.0/23"));
        }
    }

    #[test]
    fn only_usable_ranges_and_addresses_pass() {
        for bad in ["10.0.0.0", "10.0.0.1/24", "10.0.0.0/31", "0.0.0.0/0", "127.0.0.0/24", "224.0.0.0/24", "fd00::/64"]
        {
            assert!(parse(bad).is_err(), "{bad}");
        }
        let cidr = parse("10.0.0.0/29").unwrap();
        let usable: Vec<_> = (0..9).filter(|last| check_address(cidr, [10, 0, 0, *last].into()).is_ok()).collect();
        assert_eq!(usable, [2, 3, 4, 5, 6]);
    }
}
