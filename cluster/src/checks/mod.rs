//! The checks that look across planned resources, whichever providers they belong to.

mod addresses;
mod certificates;
mod constraints;
mod discovery;
mod lifetimes;
mod material;
mod ranges;
mod topology;
mod units;
mod user_data;

pub const ALL: [fn(&mut kprov_contract::Review); 10] = [
    topology::member_counts,
    topology::version_skew,
    addresses::duplicates,
    addresses::bare_names,
    ranges::check,
    certificates::check,
    constraints::check,
    lifetimes::check,
    discovery::check,
    user_data::check,
];
