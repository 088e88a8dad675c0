//! `aws_route_table` and `aws_route_table_association`.

use aws_sdk_ec2::types::{self, ResourceType, RouteOrigin};

use super::route::{self, Target};
use crate::prelude::*;

/// Routes for subnets.
#[derive(Schema)]
#[schema(resource = "aws_route_table")]
pub struct RouteTable {
    /// Its VPC.
    #[schema(force_new)]
    pub vpc_id: String,
    /// All of its routes. With none, `aws_route` may add some.
    #[schema(block_set)]
    pub route: Vec<RouteBlock>,
    #[schema(flatten)]
    pub tagged: Tagged,
}

#[derive(Schema, Clone)]
pub struct RouteBlock {
    /// The range that it is for.
    pub cidr_block: String,
    #[schema(flatten)]
    pub target: Target,
}

/// The routes that someone added.
fn routes(table: &types::RouteTable) -> impl Iterator<Item = RouteBlock> {
    let is_added = |it: &&types::Route| it.origin == Some(RouteOrigin::CreateRoute) && it.gateway_id() != Some("local");
    let added = table.routes().iter().filter(is_added);
    added.filter_map(|it| Some(RouteBlock { cidr_block: it.destination_cidr_block.clone()?, target: Target::of(it) }))
}

#[async_trait]
impl Kind for RouteTable {
    fn plan(draft: &mut Draft<Self>) -> Result<(), Diagnostic> {
        let mut routes = draft.items(Self::ROUTE).into_iter();
        routes.try_for_each(|route| check_ranges(draft, Self::ROUTE, route.value(RouteBlock::CIDR_BLOCK)))
    }

    async fn observe(api: Api<'_>, objects: Objects<'_, Self>) -> Result<Found<Self>> {
        let show = |known: Partial<Self>, table: types::RouteTable, tagged| {
            let known: Vec<RouteBlock> = Self::ROUTE.read(known.whole())?;
            let as_known = |route: RouteBlock| {
                let same = known.iter().find(|it| it.cidr_block == route.cidr_block && it.target.means(&route.target));
                same.cloned().unwrap_or(route)
            };
            let route = routes(&table).filter(|_| !known.is_empty()).map(as_known).collect();
            Ok(RouteTable { vpc_id: reported(table.vpc_id, "VPC")?, route, tagged })
        };
        described(api, objects, show).await
    }

    async fn created(&self, api: Api<'_>) -> Result<Vec<String>> {
        types::RouteTable::created(api).await
    }

    async fn create(&self, api: Api<'_>) -> Result<String> {
        let tags = initial_tags(api, ResourceType::RouteTable, &self.tagged);
        let reply = call_once!(api, api.ec2.create_route_table().vpc_id(&self.vpc_id).tag_specifications(tags))?;
        reported(reply.route_table.and_then(|table| table.route_table_id), "ID")
    }

    async fn converge(&self, api: Api<'_>, id: &str, current: &Self) -> Result<()> {
        if self.route.is_empty() && current.route.is_empty() {
            return Ok(());
        }
        let tables = types::RouteTable::with(api, "route-table-id", &[id]).await?;
        let present: Vec<_> = tables.iter().flat_map(routes).collect();
        for route in &self.route {
            let old = present.iter().find(|old| old.cidr_block == route.cidr_block);
            if !old.is_some_and(|old| old.target.means(&route.target)) {
                route.target.route(api, id, &route.cidr_block, old.is_some()).await?;
            }
        }
        for old in present.iter().filter(|old| !self.route.iter().any(|route| route.cidr_block == old.cidr_block)) {
            route::remove(api, id, &old.cidr_block).await?;
        }
        Ok(())
    }

    async fn delete(&self, api: Api<'_>, id: &str) -> Result<()> {
        call!(api, api.ec2.delete_route_table().route_table_id(id)).map(drop)
    }

    async fn blockers(&self, api: Api<'_>, id: &str) -> Result<Vec<String>> {
        let tables = types::RouteTable::with(api, "route-table-id", &[id]).await?;
        Ok(tables.iter().flat_map(|table| table.associations()).filter_map(|link| link.subnet_id.clone()).collect())
    }
}

/// Gives a subnet its routes. Import it as `SUBNET/TABLE`.
#[derive(Schema)]
#[schema(resource = "aws_route_table_association")]
pub struct Association {
    /// The subnet.
    #[schema(force_new)]
    pub subnet_id: String,
    /// The table that it uses.
    #[schema(required, force_new)]
    pub route_table_id: Option<String>,
    /// Its ID, as `import` takes it.
    pub id: Computed<String>,
}

#[async_trait]
impl Kind for Association {
    const KEYLESS: bool = true;

    async fn observe(api: Api<'_>, objects: Objects<'_, Self>) -> Result<Found<Self>> {
        let tables = types::RouteTable::with(api, "association.subnet-id", &texts(objects, Self::SUBNET_ID)).await?;
        let show = |known: Association| {
            let mut links = tables.iter().flat_map(|table| table.associations());
            let link = links.find(|link| link.subnet_id() == Some(&known.subnet_id))?.clone();
            Some(Self { route_table_id: link.route_table_id, id: seen(link.route_table_association_id), ..known })
        };
        Ok(each_decoded(objects, show))
    }

    async fn created(&self, api: Api<'_>) -> Result<Vec<String>> {
        let as_planned = self.observed(api).await?.filter(|link| link.route_table_id == self.route_table_id);
        Ok(Vec::from_iter(as_planned.and_then(|link| link.id.given())))
    }

    async fn create(&self, api: Api<'_>) -> Result<String> {
        let request = api.ec2.associate_route_table().subnet_id(&self.subnet_id);
        reported(call_once!(api, request.set_route_table_id(self.route_table_id.clone()))?.association_id, "ID")
    }

    async fn delete(&self, api: Api<'_>, id: &str) -> Result<()> {
        call!(api, api.ec2.disassociate_route_table().association_id(id)).map(drop)
    }

    async fn sketch(_: Api<'_>, id: &str) -> Result<Value> {
        let (subnet, _) = id.split_once('/').context("write the ID as SUBNET/TABLE")?;
        Ok(Value::object([(Self::SUBNET_ID.name, subnet.into())]))
    }
}
