//! Reading zones and their sets.

use super::sets::{Listing, Set, key};
use crate::prelude::*;

pub async fn domain(api: Api<'_>, zone: &str) -> Result<String> {
    let ask = || async {
        reported(call!(api, api.route53.get_hosted_zone().id(zone))?.hosted_zone.map(|zone| zone.name), "zone")
    };
    api.aws.queues.of(zone).domain.get_or_try_init(ask).await.cloned()
}

/// Every set that has no routing policy.
pub async fn list(api: Api<'_>, zone: &str) -> Result<Listing> {
    let (mut listing, mut request) = (Listing::new(), api.route53.list_resource_record_sets().hosted_zone_id(zone));
    loop {
        let page = call!(api, request.clone())?;
        for set in page.resource_record_sets().iter().filter(|set| set.set_identifier().is_none()) {
            let values = || set.resource_records().iter().map(|record| record.value().into()).collect();
            let listed = match set.alias_target() {
                Some(to) => Set::Alias {
                    name: to.dns_name().into(),
                    zone: to.hosted_zone_id().into(),
                    evaluate_health: to.evaluate_target_health(),
                },
                None => Set::Values { ttl: set.ttl().unwrap_or_default(), values: values() },
            };
            listing.insert(key(set.name(), set.r#type().as_str()), listed);
        }
        if !page.is_truncated() {
            return Ok(listing);
        }
        request = (request.set_start_record_name(page.next_record_name))
            .set_start_record_type(page.next_record_type)
            .set_start_record_identifier(page.next_record_identifier);
    }
}
