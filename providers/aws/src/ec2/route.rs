//! `aws_route`, and the routes that a route table lists itself.

use anyhow::{Context, Result};
use async_trait::async_trait;
use aws_sdk_ec2::types;
use kprov_contract::dynamic::Draft;
use kprov_contract::{Attr, Provision, Schema};
use kprov_kit::attrs::{Attrs, exactly_one};
use kprov_lang::{Diagnostic, Value};

use super::route_table::RouteTable;
use super::{by, check_ranges};
use crate::api::Api;
use crate::managed::{Kind, differs, fixed, optional, text, untagged};

const TARGETS: [&str; 5] =
    ["gateway_id", "nat_gateway_id", "network_interface_id", "transit_gateway_id", "vpc_peering_connection_id"];

pub fn target_attributes() -> [Attr; 5] {
    TARGETS.map(|name| text(name, "Where the route leads. Set one such ID."))
}

pub fn same_target(a: &Value, b: &Value) -> bool {
    TARGETS.iter().all(|name| optional(a, name) == optional(b, name))
}

pub fn targets(route: &types::Route) -> impl Iterator<Item = (&'static str, Value)> {
    let ids = [
        route.gateway_id(),
        route.nat_gateway_id(),
        route.network_interface_id(),
        route.transit_gateway_id(),
        route.vpc_peering_connection_id(),
    ];
    TARGETS.into_iter().zip(ids.map(Value::from))
}

/// Creates a route, or with `exists` points it somewhere else.
pub async fn put(api: Api<'_>, table: &str, range: &str, route: &Value, exists: bool) -> Result<()> {
    macro_rules! aimed {
        ($request:expr) => {
            ($request.route_table_id(table).destination_cidr_block(range))
                .set_gateway_id(optional(route, "gateway_id"))
                .set_nat_gateway_id(optional(route, "nat_gateway_id"))
                .set_network_interface_id(optional(route, "network_interface_id"))
                .set_transit_gateway_id(optional(route, "transit_gateway_id"))
                .set_vpc_peering_connection_id(optional(route, "vpc_peering_connection_id"))
        };
    }
    match exists {
        true => call!(api, aimed!(api.ec2.replace_route())).map(drop),
        false => call_once!(api, aimed!(api.ec2.create_route())).map(drop),
    }
}

pub async fn remove(api: Api<'_>, table: &str, range: &str) -> Result<()> {
    call!(api, api.ec2.delete_route().route_table_id(table).destination_cidr_block(range)).map(drop)
}

pub struct Route;

fn id(route: &Value) -> String {
    format!("{}_{}", route.text("route_table_id"), route.text("destination_cidr_block"))
}

#[async_trait]
impl Kind for Route {
    fn schema(&self) -> Schema {
        let place =
            [fixed("route_table_id", "Its table."), fixed("destination_cidr_block", "The range that it is for.")];
        untagged(
            "aws_route",
            "One route in a table that has no `route` blocks.",
            place.into_iter().chain(target_attributes()),
        )
        .deriving(&["id"], &["route_table_id", "destination_cidr_block"])
    }

    fn plan(&self, draft: &mut Draft) -> Result<(), Diagnostic> {
        if ["route_table_id", "destination_cidr_block"].iter().all(|name| draft.get(name).as_str().is_some()) {
            draft.provides(Provision::exclusive(kprov_kit::facts::aws_object("route", &id(draft.planned()))));
        }
        exactly_one(draft, &TARGETS)?;
        check_ranges(draft, "destination_cidr_block", draft.get("destination_cidr_block"))
    }

    async fn observe(&self, api: Api<'_>, objects: &[&Value]) -> Result<Vec<Option<Value>>> {
        let mut tables = Vec::new();
        for filter in by("route-table-id", objects.iter().map(|object| object.text("route_table_id"))) {
            tables.extend(RouteTable::describe(api, filter).await?);
        }
        let show = |object: &&Value| {
            let table = tables.iter().find(|table| table.route_table_id() == Some(object.text("route_table_id")))?;
            let route = table
                .routes()
                .iter()
                .find(|route| route.destination_cidr_block() == Some(object.text("destination_cidr_block")))?;
            Some(object.with_all(targets(route).chain([("id", id(object).into())])))
        };
        Ok(objects.iter().map(show).collect())
    }

    async fn created(&self, api: Api<'_>, planned: &Value, _: &str) -> Result<Vec<String>> {
        let as_planned = |route: &&Value| same_target(route, planned);
        Ok(self.observe(api, &[planned]).await?.iter().flatten().filter(as_planned).map(id).collect())
    }

    async fn rivals(&self, api: Api<'_>, planned: &Value) -> Result<Vec<String>> {
        Ok(self.observe(api, &[planned]).await?.iter().flatten().map(id).collect())
    }

    fn is_keyless(&self) -> bool {
        true
    }

    async fn create(&self, api: Api<'_>, planned: &Value, _: &str) -> Result<String> {
        put(api, planned.text("route_table_id"), planned.text("destination_cidr_block"), planned, false).await?;
        Ok(id(planned))
    }

    async fn converge(&self, api: Api<'_>, current: &Value, planned: &Value) -> Result<()> {
        if TARGETS.iter().any(|name| differs(current, planned, name)) {
            put(api, planned.text("route_table_id"), planned.text("destination_cidr_block"), planned, true).await?;
        }
        Ok(())
    }

    async fn delete(&self, api: Api<'_>, prior: &Value) -> Result<()> {
        remove(api, prior.text("route_table_id"), prior.text("destination_cidr_block")).await
    }

    async fn sketch(&self, _: Api<'_>, id: &str) -> Result<Value> {
        let (table, range) = id.split_once('_').context("write the ID as TABLE_RANGE, such as rtb-123_10.0.0.0/8")?;
        Ok(Value::object([("route_table_id", table.into()), ("destination_cidr_block", range.into())]))
    }
}
