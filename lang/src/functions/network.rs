//! Functions on IP addresses and prefixes.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use bigdecimal::num_bigint::BigInt;
use bigdecimal::{Signed, ToPrimitive};
use ipnet::IpNet;

use super::prelude::*;

pub(super) const FUNCTIONS: &[Function] = &[
    Function::new("cidrcontains", &[Text, Text], Bool, cidrcontains),
    Function::new("cidrhost", &[Text, Num], Text, cidrhost),
    Function::new("cidrnetmask", &[Text], Text, cidrnetmask),
    Function::new("cidrsubnet", &[Text, Num, Num], Text, cidrsubnet),
    Function::new("cidrsubnets", &[Text, Num], Texts, cidrsubnets).variadic(1),
];

/// Leading zeros in an IPv4 address are decimal, as they are in Terraform.
fn address(text: &str) -> Option<IpAddr> {
    text.parse().ok().or_else(|| {
        let octets: Vec<u8> = text.split('.').map(decimal).collect::<Option<_>>()?;
        <[u8; 4]>::try_from(octets).ok().map(IpAddr::from)
    })
}

fn decimal(text: &str) -> Option<u8> {
    text.parse().ok().filter(|_| !text.starts_with('+'))
}

fn prefix(call: &Call, at: usize) -> Result<IpNet, Stop> {
    let read =
        call.text(at).split_once('/').and_then(|(start, length)| IpNet::new(address(start)?, decimal(length)?).ok());
    let invalid = || call.invalid(at, format_args!("{} is not a prefix such as 10.0.0.0/16", call.value(at)));
    read.map(|prefix| prefix.trunc()).ok_or_else(invalid)
}

fn size(prefix: IpNet, length: u8) -> BigInt {
    BigInt::from(1) << (prefix.max_prefix_len() - length)
}

/// The address so far into a prefix, if the prefix reaches that far.
fn nth(prefix: IpNet, offset: &BigInt) -> Option<IpAddr> {
    let offset = offset.to_u128().filter(|_| *offset < size(prefix, prefix.prefix_len()))?;
    Some(match prefix.network() {
        IpAddr::V4(start) => Ipv4Addr::from_bits(start.to_bits() + offset as u32).into(),
        IpAddr::V6(start) => Ipv6Addr::from_bits(start.to_bits() + offset).into(),
    })
}

fn whole(call: &Call, at: usize) -> Result<BigInt, Stop> {
    call.number(at).whole().ok_or_else(|| call.invalid(at, "a whole number is required"))
}

fn extended(call: &Call, at: usize, prefix: IpNet) -> Result<u8, Stop> {
    let (bits, room) = (call.natural(at)?, prefix.max_prefix_len() - prefix.prefix_len());
    let fitting = u8::try_from(bits).ok().filter(|bits| *bits <= room);
    let too_long = || call.quoting(at, format_args!("{prefix} can be extended by {room} bits, not {bits}"));
    Ok(prefix.prefix_len() + fitting.ok_or_else(too_long)?)
}

fn cidrcontains(call: &Call) -> Outcome {
    let outer = prefix(call, 0)?;
    let inner = address(call.text(1)).map_or_else(|| prefix(call, 1), |address| Ok(address.into()))?;
    if outer.max_prefix_len() != inner.max_prefix_len() {
        return Err(call.invalid(1, "IPv4 and IPv6 can't be compared"));
    }
    Ok(outer.contains(&inner).into())
}

fn cidrhost(call: &Call) -> Outcome {
    let (prefix, number) = (prefix(call, 0)?, whole(call, 1)?);
    let offset = if number.is_negative() { size(prefix, prefix.prefix_len()) + &number } else { number.clone() };
    let absent = || call.quoting(1, format_args!("{prefix} has no host number {number}"));
    Ok(nth(prefix, &offset).ok_or_else(absent)?.to_string().into())
}

fn cidrnetmask(call: &Call) -> Outcome {
    match prefix(call, 0)? {
        IpNet::V4(prefix) => Ok(prefix.netmask().to_string().into()),
        IpNet::V6(_) => Err(call.invalid(0, "only IPv4 has netmasks")),
    }
}

fn cidrsubnet(call: &Call) -> Outcome {
    let prefix = prefix(call, 0)?;
    let (length, number) = (extended(call, 1, prefix)?, whole(call, 2)?);
    let start = nth(prefix, &(&number * size(prefix, length)));
    let start = start.ok_or_else(|| call.quoting(2, format_args!("{prefix} has no /{length} number {number}")))?;
    Ok(format!("{start}/{length}").into())
}

fn cidrsubnets(call: &Call) -> Outcome {
    let prefix = prefix(call, 0)?;
    let (mut subnets, mut used) = (Vec::new(), BigInt::ZERO);
    for at in 1..call.count() {
        let length = extended(call, at, prefix)?;
        if length == prefix.prefix_len() {
            return Err(call.invalid(at, "a subnet must add at least one bit"));
        }
        let step = size(prefix, length);
        let offset = (used + &step - 1) / &step * &step;
        let start = nth(prefix, &offset)
            .ok_or_else(|| call.quoting(at, format_args!("{prefix} has no room left for a /{length}")))?;
        subnets.push(format!("{start}/{length}"));
        used = offset + step;
    }
    Ok(Value::strings(subnets))
}
