//! An adopted host that has been put back runs kubeadm's programs again, and is judged as before its takeover.

use kprov_host::host::takeover::{HostHandover, HostTakeover};
use kprov_host::host::{HostCommand, HostProvider};
use kprov_kubernetes::etcd::Member;

use super::prelude::*;

/// What runs a static pod.
const KUBELET: &str = "kubelet.service";

impl Subject {
    /// The same cluster, without what kprov no longer has on the hosts that were put back.
    pub async fn as_hosts_now_are(self) -> Result<Subject> {
        let taken =
            self.all::<HostTakeover>().iter().filter(|it| it.inherited == true.into() && it.pending != true.into());
        let provider = Arc::new(HostProvider::new(self.pool.clone()));
        let looks = together(taken.map(|it| tokio::time::timeout(PATIENCE, self.read(provider.clone(), [it])))).await;
        let hosts = looks.into_iter().flatten().flatten().filter_map(|(_, seen)| match seen.ok()? {
            Observed::Present(found) | Observed::Failing(found, _) => {
                (found.pending == true.into()).then(|| found.on.host.to_string())
            }
            Observed::Gone => None,
        });
        let hosts: HashSet<_> = hosts.collect();
        if hosts.is_empty() {
            return Ok(self);
        }

        let members = self.all::<HostHandover>().iter().filter(|it| it.program == "etcd");
        let units: HashMap<_, _> =
            members.filter_map(|it| Some((it.on.host.to_string(), it.unit.known()?.clone()))).collect();
        let host_of = |object: &Object| {
            Partial::<OnHost>::of(&object.attributes)
                .text(OnHost::HOST)
                .filter(|id| hosts.contains(*id))
                .map(String::from)
        };
        let mut state = self.state.clone();
        state.intents.retain(|_, intent| host_of(&intent.object).is_none());
        state.objects.retain(|key, object| {
            let Some(host) = host_of(object) else { return true };
            let units_are = |names: &[&str]| Value::strings(names.iter().copied());
            let edits = match &*key.address.kind {
                HostFile::TYPE_NAME | HostService::TYPE_NAME | HostCommand::TYPE_NAME => return false,
                HostHandover::TYPE_NAME => vec![(HostHandover::PENDING.name, true.into())],
                Join::TYPE_NAME | Member::TYPE_NAME => {
                    vec![(Join::SERVICE.name, units.get(&host).map_or(KUBELET, |it| it).into())]
                }
                ApiGate::TYPE_NAME => {
                    vec![(ApiGate::SERVICE.name, KUBELET.into()), (ApiGate::UNITS.name, units_are(&[]))]
                }
                NodeGate::TYPE_NAME => vec![(NodeGate::UNITS.name, units_are(&["containerd.service"]))],
                _ => Vec::new(),
            };
            let object = Arc::make_mut(object);
            object.pending.clear();
            object.attributes =
                edits.into_iter().fold(object.attributes.clone(), |all, (name, value)| all.with(name, value));
            true
        });
        Ok(Subject::new(self.engine, state)?)
    }
}
