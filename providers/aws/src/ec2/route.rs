//! `aws_route`, and the routes that a route table lists itself.

use aws_sdk_ec2::types;

use crate::prelude::*;

#[derive(Schema, Clone, PartialEq)]
pub struct Target {
    /// Where the route leads. Set one such ID.
    pub gateway_id: Option<String>,
    /// Where the route leads. Set one such ID.
    pub nat_gateway_id: Option<String>,
    /// Where the route leads. Set one such ID.
    pub network_interface_id: Option<String>,
    /// Where the route leads. Set one such ID.
    pub transit_gateway_id: Option<String>,
    /// Where the route leads. Set one such ID.
    pub vpc_peering_connection_id: Option<String>,
}

impl Target {
    pub(super) fn of(route: &types::Route) -> Target {
        Target {
            gateway_id: route.gateway_id.clone(),
            nat_gateway_id: route.nat_gateway_id.clone(),
            network_interface_id: route.network_interface_id.clone(),
            transit_gateway_id: route.transit_gateway_id.clone(),
            vpc_peering_connection_id: route.vpc_peering_connection_id.clone(),
        }
    }

    pub(super) fn means(&self, other: &Target) -> bool {
        let ids = |target: &Target| target.to_value().children().map(|id| id.as_str().given()).collect::<Vec<_>>();
        ids(self) == ids(other)
    }

    /// Creates a route to it, or with `exists` points one there.
    pub(super) async fn route(&self, api: Api<'_>, table: &str, range: &str, exists: bool) -> Result<()> {
        macro_rules! aimed {
            ($request:expr) => {
                ($request.route_table_id(table).destination_cidr_block(range))
                    .set_gateway_id(self.gateway_id.given())
                    .set_nat_gateway_id(self.nat_gateway_id.given())
                    .set_network_interface_id(self.network_interface_id.given())
                    .set_transit_gateway_id(self.transit_gateway_id.given())
                    .set_vpc_peering_connection_id(self.vpc_peering_connection_id.given())
            };
        }
        match exists {
            true => call!(api, aimed!(api.ec2.replace_route())).map(drop),
            false => call_once!(api, aimed!(api.ec2.create_route())).map(drop),
        }
    }
}

pub async fn remove(api: Api<'_>, table: &str, range: &str) -> Result<()> {
    call!(api, api.ec2.delete_route().route_table_id(table).destination_cidr_block(range)).map(drop)
}

/// One route in a table that has no `route` blocks.
#[derive(Schema)]
#[schema(resource = "aws_route")]
pub struct Route {
    /// Its table.
    #[schema(force_new)]
    pub route_table_id: String,
    /// The range that it is for.
    #[schema(force_new)]
    pub destination_cidr_block: String,
    #[schema(flatten)]
    pub target: Target,
    /// Its ID, as `import` takes it.
    #[schema(derived_from(route_table_id, destination_cidr_block))]
    pub id: Computed<String>,
}

fn id(table: &str, range: &str) -> String {
    format!("{table}_{range}")
}

#[async_trait]
impl Kind for Route {
    const KEYLESS: bool = true;

    fn plan(draft: &mut Draft<Self>) -> Result<(), Diagnostic> {
        if let Some((table, range)) = draft.known(Self::ROUTE_TABLE_ID).zip(draft.known(Self::DESTINATION_CIDR_BLOCK)) {
            draft.provides(Provision::exclusive(facts::aws_object("route", &id(&table, &range))));
        }
        draft.exactly_one(&Target::attributes().iter().map(|target| &*target.name).collect::<Vec<_>>())?;
        check_ranges(draft, Self::DESTINATION_CIDR_BLOCK, draft.value(Self::DESTINATION_CIDR_BLOCK))
    }

    async fn observe(api: Api<'_>, objects: Objects<'_, Self>) -> Result<Found<Self>> {
        let tables = types::RouteTable::with(api, "route-table-id", &texts(objects, Self::ROUTE_TABLE_ID)).await?;
        let show = |known: Route| {
            let (table, range) = (&*known.route_table_id, &*known.destination_cidr_block);
            let routes = tables.iter().find(|one| one.id() == Some(table))?.routes();
            let route = routes.iter().find(|route| route.destination_cidr_block() == Some(range))?;
            Some(Route { target: Target::of(route), id: id(table, range).into(), ..known })
        };
        Ok(each_decoded(objects, show))
    }

    async fn created(&self, api: Api<'_>) -> Result<Vec<String>> {
        let as_planned = self.observed(api).await?.filter(|route| route.target.means(&self.target));
        Ok(Vec::from_iter(as_planned.and_then(|route| route.id.given())))
    }

    async fn rivals(&self, api: Api<'_>) -> Result<Vec<String>> {
        Ok(Vec::from_iter(self.observed(api).await?.and_then(|route| route.id.given())))
    }

    async fn create(&self, api: Api<'_>) -> Result<String> {
        self.target.route(api, &self.route_table_id, &self.destination_cidr_block, false).await?;
        Ok(id(&self.route_table_id, &self.destination_cidr_block))
    }

    async fn converge(&self, api: Api<'_>, _: &str, current: &Self) -> Result<()> {
        if current.target != self.target {
            self.target.route(api, &self.route_table_id, &self.destination_cidr_block, true).await?;
        }
        Ok(())
    }

    async fn delete(&self, api: Api<'_>, _: &str) -> Result<()> {
        remove(api, &self.route_table_id, &self.destination_cidr_block).await
    }

    async fn sketch(_: Api<'_>, id: &str) -> Result<Value> {
        let (table, range) = id.split_once('_').context("write the ID as TABLE_RANGE, such as rtb-123_10.0.0.0/8")?;
        Ok(Value::object([(Self::ROUTE_TABLE_ID.name, table.into())]).with(Self::DESTINATION_CIDR_BLOCK.name, range))
    }
}
