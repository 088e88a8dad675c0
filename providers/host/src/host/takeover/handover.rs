//! `host_handover`

use kprov_contract::prelude::*;
use kprov_ssh::unit_name;

use super::{UNDONE, run};
use crate::host::arguments::{OnHost, Ordering, change_host, link_facts};
use crate::host::provider::HostProvider;
use crate::host::script::{Probed, field, read_probed};

/// Stops one of kubeadm's programs for good, so that a `host_service` of the same name can start. It acts only on what
/// `kprov adopt` has put in state, and again once the host has been put back. Creating it does nothing.
#[derive(Schema, Clone)]
#[schema(resource = "host_handover")]
pub struct HostHandover {
    #[schema(flatten)]
    pub on: OnHost,
    /// The program.
    #[schema(force_new, one_of = &["etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler", "kubelet"])]
    pub program: String,
    /// Whether it has yet to be stopped.
    pub pending: Computed<bool>,
    /// The systemd unit that it ran as.
    pub unit: Computed<String>,
    /// The manifest of the static pod that it ran in.
    pub manifest: Computed<String>,
    /// How the paths of that pod's logs begin, which end in its UID.
    pub logs: Computed<String>,
    #[schema(flatten)]
    pub ordering: Ordering,
}

impl Resource<HostHandover> for HostProvider {
    fn plan(&self, draft: &mut Draft<HostHandover>) -> Result<(), Diagnostic> {
        let (host, program) = (change_host(&mut draft.part())?, draft.require(HostHandover::PROGRAM)?);
        if draft.prior.is_none() {
            for field in [HostHandover::UNIT, HostHandover::MANIFEST, HostHandover::LOGS] {
                draft.set_value(field, Value::null());
            }
        }
        let acts = draft.prior().is_some_and(|prior| prior.is(HostHandover::PENDING));
        if acts {
            let text = format!("stops kubeadm's {program} on {host}, and starts kprov's");
            draft.disrupts(Disruption::new(Harm::ServiceRestart, text).interrupting(&unit_name(&program)));
        }
        draft.set(HostHandover::PENDING, false);
        link_facts(&mut draft.part(), acts)
    }

    async fn read(&self, ctx: &Context, prior: HostHandover) -> Result<Observed<HostHandover>> {
        read_probed(ctx, self.host(ctx, &prior.on)?, prior).await
    }

    async fn create(&self, _: &Context, planned: HostHandover) -> Result<HostHandover> {
        Ok(planned)
    }

    async fn update(&self, ctx: &Context, prior: HostHandover, planned: HostHandover) -> Result<HostHandover> {
        if prior.pending == true.into() {
            let arguments = match prior.unit.known() {
                Some(unit) => vec!["stop-unit", &prior.program, unit],
                None => vec!["stop-pod", &prior.program, prior.manifest.get()?, prior.logs.get()?],
            };
            run(&self.host(ctx, &planned.on)?, &arguments, planned.ordering.timeout.limit).await?;
        }
        Ok(planned)
    }
}

impl Probed for HostHandover {
    fn probe(&self, _: &Context) -> String {
        format!("[ ! -e {UNDONE}/{} ] || echo undone=yes", kprov_ssh::quote(&self.program))
    }

    fn interpret(mut self, text: &str) -> Result<Observed<HostHandover>> {
        let is_inherited = self.unit.known().is_some() || self.manifest.known().is_some();
        if is_inherited && field(text, "undone") == "yes" {
            self.pending.set(true);
        }
        Ok(Observed::Present(self))
    }
}
