//! `aws_route_table` and `aws_route_table_association`.

use anyhow::{Context, Result};
use async_trait::async_trait;
use aws_sdk_ec2::types::{self, Filter, ResourceType, RouteOrigin};
use kprov_contract::dynamic::Draft;
use kprov_contract::{Attr, Schema};
use kprov_kit::attrs::Attrs;
use kprov_lang::{Diagnostic, Type, Value};

use super::{by, check_ranges, filter, initial_tags, new_id, route, tags_all};
use crate::api::Api;
use crate::managed::{Kind, differs, fixed, tagged, untagged};

pub struct RouteTable;

impl RouteTable {
    pub async fn describe(api: Api<'_>, filter: Filter) -> Result<Vec<types::RouteTable>> {
        Ok(pages!(api, api.ec2.describe_route_tables().filters(filter), route_tables))
    }
}

/// The routes that someone added, as `route` blocks.
fn routes(table: &types::RouteTable) -> Vec<Value> {
    let added = table
        .routes()
        .iter()
        .filter(|route| route.origin() == Some(&RouteOrigin::CreateRoute) && route.gateway_id() != Some("local"));
    added
        .filter_map(|one| {
            Some(Value::object(route::targets(one).chain([("cidr_block", one.destination_cidr_block()?.into())])))
        })
        .collect()
}

#[async_trait]
impl Kind for RouteTable {
    fn schema(&self) -> Schema {
        let route = [Attr::required("cidr_block", Type::String, "The range that it is for.")]
            .into_iter()
            .chain(route::target_attributes());
        let routes = Attr::block_set("route", "All of its routes. With none, `aws_route` may add some.", route);
        tagged("aws_route_table", "Routes for subnets.", [fixed("vpc_id", "Its VPC."), routes])
    }

    fn plan(&self, draft: &mut Draft) -> Result<(), Diagnostic> {
        draft.get("route").items().iter().try_for_each(|route| check_ranges(draft, "route", route.attr("cidr_block")))
    }

    async fn observe(&self, api: Api<'_>, objects: &[&Value]) -> Result<Vec<Option<Value>>> {
        let show = |(object, table): (&&Value, Option<types::RouteTable>)| {
            let (table, known) = (table?, object.attr("route").items());
            let as_known = |route: Value| {
                let same = known.iter().find(|known| {
                    known.attr("cidr_block") == route.attr("cidr_block") && route::same_target(known, &route)
                });
                same.cloned().unwrap_or(route)
            };
            let routes = routes(&table).into_iter().filter(|_| !known.is_empty()).map(as_known);
            Some(object.with_all([
                ("vpc_id", table.vpc_id().into()),
                ("route", Value::tuple(routes)),
                tags_all(table.tags()),
            ]))
        };
        Ok(objects.iter().zip(described!(api, objects, "route-table-id", route_table_id)).map(show).collect())
    }

    async fn created(&self, api: Api<'_>, _: &Value, key: &str) -> Result<Vec<String>> {
        created!(api, key, route_table_id)
    }

    async fn create(&self, api: Api<'_>, planned: &Value, key: &str) -> Result<String> {
        let tags = initial_tags(ResourceType::RouteTable, planned, key);
        let reply =
            call_once!(api, api.ec2.create_route_table().vpc_id(planned.text("vpc_id")).tag_specifications(tags))?;
        new_id(reply.route_table().and_then(|table| table.route_table_id()))
    }

    async fn converge(&self, api: Api<'_>, current: &Value, planned: &Value) -> Result<()> {
        let (id, wanted) = (current.text("id"), planned.attr("route").items());
        if wanted.is_empty() && current.attr("route").items().is_empty() {
            return Ok(());
        }
        let present: Vec<_> =
            RouteTable::describe(api, filter("route-table-id", [id])).await?.iter().flat_map(routes).collect();
        let find = |all: &[Value], route: &Value| {
            all.iter().find(|other| other.attr("cidr_block") == route.attr("cidr_block")).cloned()
        };
        for route in wanted {
            let old = find(&present, route);
            if !old.as_ref().is_some_and(|old| route::same_target(old, route)) {
                route::put(api, id, route.text("cidr_block"), route, old.is_some()).await?;
            }
        }
        for route in present.iter().filter(|route| find(wanted, route).is_none()) {
            route::remove(api, id, route.text("cidr_block")).await?;
        }
        Ok(())
    }

    async fn delete(&self, api: Api<'_>, prior: &Value) -> Result<()> {
        call!(api, api.ec2.delete_route_table().route_table_id(prior.text("id"))).map(drop)
    }

    async fn blockers(&self, api: Api<'_>, prior: &Value) -> Result<Vec<String>> {
        let tables = RouteTable::describe(api, filter("route-table-id", [prior.text("id")])).await?;
        Ok(tables
            .iter()
            .flat_map(|table| table.associations())
            .filter_map(|link| link.subnet_id().map(String::from))
            .collect())
    }
}

pub struct Association;

#[async_trait]
impl Kind for Association {
    fn schema(&self) -> Schema {
        let attributes = [fixed("subnet_id", "The subnet."), fixed("route_table_id", "The table that it uses.")];
        untagged("aws_route_table_association", "Gives a subnet its routes. Import it as `SUBNET/TABLE`.", attributes)
    }

    async fn observe(&self, api: Api<'_>, objects: &[&Value]) -> Result<Vec<Option<Value>>> {
        let mut tables = Vec::new();
        for filter in by("association.subnet-id", objects.iter().map(|object| object.text("subnet_id"))) {
            tables.extend(RouteTable::describe(api, filter).await?);
        }
        let show = |object: &&Value| {
            let mut links = tables.iter().flat_map(|table| table.associations());
            let link = links.find(|link| link.subnet_id() == Some(object.text("subnet_id")))?;
            Some(object.with_all([
                ("route_table_id", link.route_table_id().into()),
                ("id", link.route_table_association_id().into()),
            ]))
        };
        Ok(objects.iter().map(show).collect())
    }

    async fn created(&self, api: Api<'_>, planned: &Value, _: &str) -> Result<Vec<String>> {
        let found = self.observe(api, &[planned]).await?.into_iter().flatten();
        Ok(found.filter(|link| !differs(link, planned, "route_table_id")).map(|link| link.text("id").into()).collect())
    }

    fn is_keyless(&self) -> bool {
        true
    }

    async fn create(&self, api: Api<'_>, planned: &Value, _: &str) -> Result<String> {
        let request = api
            .ec2
            .associate_route_table()
            .subnet_id(planned.text("subnet_id"))
            .route_table_id(planned.text("route_table_id"));
        new_id(call_once!(api, request)?.association_id())
    }

    async fn delete(&self, api: Api<'_>, prior: &Value) -> Result<()> {
        call!(api, api.ec2.disassociate_route_table().association_id(prior.text("id"))).map(drop)
    }

    async fn sketch(&self, _: Api<'_>, id: &str) -> Result<Value> {
        let (subnet, _) = id.split_once('/').context("write the ID as SUBNET/TABLE")?;
        Ok(Value::object([("subnet_id", subnet.into())]))
    }
}
