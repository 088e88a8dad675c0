//! AWS: EC2 machines and networks, load balancers, and Route53.

#![cfg(feature = "sdk")]

#[macro_use]
mod api;
pub mod ec2;
pub mod elb;
mod fields;
mod kind;
mod managed;
mod names;
pub mod route53;
mod settings;
mod tags;

/// What the file of a kind needs.
mod prelude {
    pub use async_trait::async_trait;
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

use prelude::*;
use settings::Settings;
pub use tags::Tagged;

pub fn register(registry: &mut Registry) {
    registry.add("aws", Aws::default);
}

macro_rules! kinds {
    ($($kind:ty),* $(,)?) => {
        fn offers(aws: Arc<Aws>) -> Offers {
            offers!(aws; $($kind),*; ec2::Ami, ec2::Zones, route53::ZoneLookup)
        }

        /// One batch of describes for each type.
        async fn read_batches(aws: &Aws, requests: &[ReadRequest]) -> Vec<Vec<(usize, Result<Observed>)>> {
            join_all([$(managed::read_batch::<$kind>(aws, requests).boxed()),*]).await
        }
    };
}

// By the names of their types, which is the order of the reference.
kinds! {
    ec2::Eip, ec2::Instance, ec2::InternetGateway, ec2::KeyPair, elb::LoadBalancer, elb::Listener, elb::TargetGroup,
    elb::Attachment, ec2::NatGateway, ec2::Route, route53::Record, route53::SetValue, route53::Zone, ec2::RouteTable,
    ec2::Association, ec2::SecurityGroup, ec2::Rule, ec2::Subnet, ec2::Vpc, ec2::EgressRule, ec2::IngressRule,
}

#[async_trait]
impl Provider for Aws {
    fn offers(self: Arc<Self>) -> Offers {
        offers(self)
    }

    fn config_schema(&self) -> Option<Schema> {
        Some(Settings::schema())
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
        Box::pin(ec2::launches(self, outlook)).await;
        Box::pin(route53::judge_names::<route53::Record>(self, outlook)).await;
        Box::pin(route53::judge_names::<route53::SetValue>(self, outlook)).await;
        Box::pin(route53::pruned_values(self, outlook)).await;
    }

    fn memory(&self) -> Option<String> {
        self.pruning.memory()
    }

    fn recall(&self, memory: &str) {
        self.pruning.recall(memory);
    }

    async fn read_all(&self, requests: &[ReadRequest]) -> Vec<Result<Observed>> {
        let mut answers: Vec<_> = read_batches(self, requests).await.into_iter().flatten().collect();
        answers.sort_by_key(|(at, _)| *at);
        answers.into_iter().map(|(_, answer)| answer).collect()
    }
}
