//! The engine's answers to a provider or a check that looks at a plan.

use async_trait::async_trait;
use kprov_contract::{Blocks, Claim, Insight};
use petgraph::visit::{Dfs, Reversed, Walker};

use crate::client::Client;
use crate::common::*;
use crate::instance::Instance;
use crate::{Node, Plan};

pub(super) struct Finished<'a> {
    pub plan: &'a Plan,
    pub client: &'a Client,
}

#[async_trait]
impl Insight for Finished<'_> {
    async fn is_live(&self) -> bool {
        let script = &self.plan.inner;
        !script.options.skip_refresh && self.client.connect(script.world.dir()).await.is_ok()
    }

    fn is_resumed(&self, at: usize) -> bool {
        self.plan.inner.world.premises().intended.contains(&self.plan.changes[at].object.address)
    }

    fn context(&self, at: usize) -> Context {
        let change = &self.plan.changes[at];
        Context::new(self.plan.inner.world.clone(), change.object.address.clone())
            .with_standing(change.standing.clone())
            .within(self.plan.inner.container_of(at).and_then(|kind| kind.attester()))
            .in_new_machine(self.plan.is_in_new_machine(at))
            .hiding(Vec::from_iter(change.after.clone()))
    }

    fn schema(&self, at: usize) -> &Schema {
        &self.plan.inner.instances[at].kind.schema
    }

    fn is_applied_next(&self) -> bool {
        self.plan.inner.options.applied_next
    }

    fn has_argument(&self, at: usize, name: &str) -> bool {
        self.plan.inner.instances[at].wanted.as_ref().is_some_and(|wanted| !wanted.config.attr(name).is_null())
    }

    fn follows_a_step(&self, at: usize) -> bool {
        let (plan, earlier) = (self.plan, Reversed(&self.plan.graph));
        let acts = |other: usize| {
            let instance = &plan.inner.instances[other];
            other != at
                && plan.changes[other].puts()
                && (instance.kind.role() != Role::Logical || instance.is_provisioned())
        };
        let own = plan.graph.node_indices().find(|node| plan.graph[*node] == Node::Put(at));
        let mut steps = own.into_iter().flat_map(|own| Dfs::new(earlier, own).iter(earlier));
        steps.any(|node| matches!(plan.graph[node], Node::Put(other) if acts(other)))
    }
}

pub(super) struct Written<'a>(pub &'a [Instance]);

impl Blocks for Written<'_> {
    fn locate(&self, at: usize, argument: &str) -> Option<Span> {
        Some(self.0[at].wanted.as_ref()?.block.locate(argument))
    }

    fn claims(&self, at: usize, planned: &Value) -> Vec<Claim> {
        self.0[at].kind.resource().claims(planned)
    }
}
