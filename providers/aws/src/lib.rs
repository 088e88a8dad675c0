//! AWS: EC2 machines and networks, load balancers, and Route53.

#![cfg(feature = "sdk")]

#[macro_use]
mod api;
mod ec2;
mod elb;
mod managed;
mod names;
mod route53;
mod settings;
mod tags;

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::{Arc, OnceLock};

use anyhow::{Result, anyhow};
use async_trait::async_trait;
use futures::future::join_all;
use kprov_contract::dynamic::{DataSource, Resource};
use kprov_contract::{Observed, Outlook, Provider, ReadRequest, Registry, Schema};
use kprov_kit::dns::pruning::Pruning;
use kprov_lang::Value;

use api::Link;
use managed::{Kind, Managed};

pub fn register(registry: &mut Registry) {
    registry.add("aws", Aws::default);
}

pub struct Aws {
    link: Link,
    kinds: BTreeMap<&'static str, Arc<Managed>>,
    pruning: Arc<Pruning>,
}

impl Default for Aws {
    fn default() -> Aws {
        let link = Link(Arc::new(OnceLock::new()));
        let pruning = Arc::<Pruning>::default();
        let kinds = ec2::kinds().into_iter().chain(elb::kinds()).chain(route53::kinds(pruning.clone()));
        let managed = |kind: Box<dyn Kind>| (kind.schema().name, Arc::new(Managed::new(link.clone(), kind)));
        Aws { kinds: kinds.map(managed).collect(), link, pruning }
    }
}

#[async_trait]
impl Provider for Aws {
    fn resources(&self) -> Vec<Arc<dyn Resource>> {
        self.kinds.values().map(|kind| kind.clone() as _).collect()
    }

    fn data_sources(&self) -> Vec<Arc<dyn DataSource>> {
        let link = || self.link.clone();
        vec![Arc::new(ec2::Ami(link())), Arc::new(ec2::Zones(link())), Arc::new(route53::ZoneLookup(link()))]
    }

    fn config_schema(&self) -> Option<Schema> {
        Some(settings::schema())
    }

    async fn configure(&self, config: &Value, _: &Path) -> Result<()> {
        let clients = Box::pin(settings::connect(config)).await?;
        self.link.0.get_or_init(|| clients);
        Ok(())
    }

    fn concurrency(&self) -> usize {
        10
    }

    async fn foresee(&self, outlook: &Outlook) {
        Box::pin(ec2::launches(&self.link, outlook)).await;
        Box::pin(route53::whole_names(&self.link, outlook)).await;
        Box::pin(route53::pruned_values(&self.link, &self.pruning, outlook)).await;
    }

    fn memory(&self) -> Option<String> {
        self.pruning.memory()
    }

    fn recall(&self, memory: &str) {
        self.pruning.recall(memory);
    }

    /// One batch of describes for each type.
    async fn read_all(&self, requests: &[ReadRequest]) -> Vec<Result<Observed>> {
        let mut batches: BTreeMap<&str, Vec<usize>> = BTreeMap::new();
        for (at, request) in requests.iter().enumerate() {
            batches.entry(&request.ctx.address().kind).or_default().push(at);
        }
        let reads = batches.into_iter().map(|(kind, places)| async move {
            let priors: Vec<_> = places.iter().map(|at| &requests[*at].prior).collect();
            let answers: Vec<_> = match self.kinds[kind].read_many(&requests[places[0]].ctx, &priors).await {
                Ok(observed) => observed.into_iter().map(Ok).collect(),
                Err(error) => priors.iter().map(|_| Err(anyhow!("{error:#}"))).collect(),
            };
            places.into_iter().zip(answers)
        });
        let mut answers: Vec<_> = join_all(reads).await.into_iter().flatten().collect();
        answers.sort_by_key(|(at, _)| *at);
        answers.into_iter().map(|(_, answer)| answer).collect()
    }
}
