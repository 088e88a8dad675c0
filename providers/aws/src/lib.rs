//! AWS: EC2 machines and networks, load balancers, and Route53.

#![cfg(feature = "sdk")]

#[macro_use]
mod api;
mod ec2;
mod elb;
mod fields;
mod kind;
mod managed;
mod names;
mod route53;
mod settings;
mod tags;

/// What the file of a kind needs.
mod prelude {
    pub use async_trait::async_trait;
    pub use itertools::Itertools as _;
    pub use kprov_contract::prelude::*;

    pub use crate::api::{Api, Aws, Fault, SETTLE, exists_already, fault, unless};
    pub use crate::ec2::listing::{Listed, described, filter, ids, initial_tags, interfaces, state_of};
    pub use crate::fields::*;
    pub use crate::kind::Kind;
    pub(crate) use crate::names::{self, check_ranges};
    pub use crate::tags::{Tagged, Tags};
}

use futures::FutureExt as _;
use futures::future::join_all;
use kprov_contract::{ReadRequest, Registry};

use ec2::*;
use elb::*;
use prelude::*;
use route53::*;
use settings::Settings;

pub fn register(registry: &mut Registry) {
    registry.add("aws", Aws::default);
}

macro_rules! kinds {
    ($($kind:ty),* $(,)?) => {
        fn offers(aws: Arc<Aws>) -> Offers {
            offers!(aws; $($kind),*; lookups::Ami, lookups::Zones, zone::ZoneLookup)
        }

        /// One batch of describes for each type.
        async fn read_batches(aws: &Aws, requests: &[ReadRequest]) -> Vec<Vec<(usize, Result<Observed>)>> {
            join_all([$(managed::read_batch::<$kind>(aws, requests).boxed()),*]).await
        }
    };
}

// By the names of their types, which is the order of the reference.
kinds! {
    eip::Eip, instance::schema::Instance, internet_gateway::InternetGateway, key_pair::KeyPair,
    load_balancer::LoadBalancer, listener::Listener, target_group::TargetGroup, attachment::Attachment,
    nat_gateway::NatGateway, route::Route, record::Record, value::SetValue, zone::Zone, route_table::RouteTable,
    route_table::Association, security_group::SecurityGroup, rule::Rule, subnet::Subnet, vpc::Vpc, rule::EgressRule,
    rule::IngressRule,
}

#[async_trait]
impl Provider for Aws {
    fn offers(self: Arc<Self>) -> Offers {
        offers(self)
    }

    fn config_schema(&self) -> Option<Schema> {
        Some(Settings::schema())
    }

    /// Nothing here says whose account is used, how it is reached, or what its objects get.
    fn can_ignore(&self, argument: &str) -> bool {
        let others = ["max_retries", "retry_mode", "token_bucket_rate_limiter_capacity", "user_agent"];
        // The built-in types know that endpoint only as `elbv2`.
        let is_alias = argument == "endpoints.elasticloadbalancingv2";
        !is_alias
            && (["endpoints.", "s3_", "skip_"].iter().any(|start| argument.starts_with(start))
                || others.contains(&argument))
    }

    async fn configure(&self, config: &Value, _: &std::path::Path) -> Result<()> {
        let clients = Box::pin(Settings::read(config)?.connect()).await?;
        self.clients.get_or_init(|| clients);
        Ok(())
    }

    fn concurrency(&self) -> usize {
        10
    }

    async fn foresee(&self, outlook: &Outlook) {
        Box::pin(instance::foresee::launches(self, outlook)).await;
        Box::pin(foresee::judge_names::<record::Record>(self, outlook)).await;
        Box::pin(foresee::judge_names::<value::SetValue>(self, outlook)).await;
        Box::pin(foresee::pruned_values(self, outlook)).await;
    }

    fn memory(&self) -> Option<String> {
        self.pruning.memory()
    }

    fn recall(&self, memory: &str) {
        self.pruning.recall(memory);
    }

    async fn read_all(&self, requests: &[ReadRequest]) -> Vec<Result<Observed>> {
        let answers = read_batches(self, requests).await.into_iter().flatten();
        answers.sorted_by_key(|(at, _)| *at).map(|(_, answer)| answer).collect()
    }
}
