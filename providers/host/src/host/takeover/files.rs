//! `host_takeover`

use kprov_contract::Request;
use kprov_contract::prelude::*;
use kprov_ssh::quote;

use super::{FINISH_FIRST, KEPT, UNDONE, run};
use crate::codes::STALE_ADOPTION;
use crate::host::arguments::{OnHost, Ordering, host_name, link_facts};
use crate::host::provider::HostProvider;
use crate::host::script::{Probed, field, fields, read_probed};

const RIVAL: &str = "another adoption of the cluster has taken it over";
const STALE_REMEDY: &str = "make the same change in the configuration; or, if no node has been taken over yet, adopt the cluster again in an empty directory";

fn undoing(paths: &str, host: &str) -> String {
    format!("undoes what has been changed since the adoption in {paths} on {host}")
}

/// Keeps kubeadm's files on a host aside, at the start of the node's turn. It acts only on what `kprov adopt` has put in
/// state, and again once the host has been put back. Its `needs` count only then. Creating it does nothing.
#[derive(Schema, Clone)]
#[schema(resource = "host_takeover")]
pub struct HostTakeover {
    #[schema(flatten)]
    pub on: OnHost,
    /// What tells this adoption from another of the same cluster.
    pub owner: String,
    /// Whether the host came with the cluster.
    pub inherited: Computed<bool>,
    /// Whether the files have yet to be kept aside.
    pub pending: Computed<bool>,
    /// By path, the SHA-256 of each file that the configuration was written from.
    #[schema(sensitive)]
    pub digests: Computed<BTreeMap<String, String>>,
    /// Those of them that have changed since.
    pub changed: Computed<Vec<String>>,
    /// Whether another state has taken the host over.
    pub rivalled: Computed<bool>,
    /// kubeadm's files that hold keys.
    pub secrets: Computed<Vec<String>>,
    #[schema(flatten)]
    pub ordering: Ordering,
}

impl Resource<HostTakeover> for HostProvider {
    fn plan(&self, draft: &mut Draft<HostTakeover>) -> Result<(), Diagnostic> {
        if draft.prior.is_none() {
            draft.set(HostTakeover::INHERITED, false);
            draft.set(HostTakeover::DIGESTS, BTreeMap::new());
            draft.set(HostTakeover::SECRETS, Vec::new());
        }
        let waiting = draft.prior().filter(|prior| prior.is(HostTakeover::PENDING));
        if let Some(prior) = waiting {
            let host = host_name(&draft.part())?;
            if prior.is(HostTakeover::RIVALLED) {
                let error = Diagnostic::error(format!("cannot take over {host}: {RIVAL}"));
                return Err(error.help("use the state and configuration of that one, and delete this state"));
            }
            if !matches!(draft.request, Request::Converge | Request::Restore(_)) {
                let error = Diagnostic::error(format!("kprov has not taken over {host} yet"));
                return Err(error.help(format!("first {FINISH_FIRST}")));
            }
            let changed = prior.texts(HostTakeover::CHANGED).join(", ");
            if !changed.is_empty() {
                draft.disrupts(Disruption::new(Harm::DataLoss, undoing(&changed, &host)).needing_consent(
                    STALE_ADOPTION,
                    &host,
                    STALE_REMEDY,
                ));
            }
            // A preflight that has nothing to do holds no file back, as after the host was put back.
            draft.provides(Provision::shared(facts::preflight(&host)).triggering(false));
            draft.takes_turn();
            draft.note(format!("keeps kubeadm's files in {KEPT}"));
        }
        draft.set(HostTakeover::PENDING, false);
        draft.set_value(HostTakeover::CHANGED, Value::null());
        draft.set_value(HostTakeover::RIVALLED, Value::null());
        // All else on the host follows it. So once it is done, or while etcd is restored, it must not wait for the API.
        if waiting.is_some() && matches!(draft.request, Request::Converge) {
            return link_facts(&mut draft.part(), true);
        }
        draft.keep_prior(Ordering::NEEDS);
        Ok(())
    }

    async fn read(&self, ctx: &Context, prior: HostTakeover) -> Result<Observed<HostTakeover>> {
        read_probed(ctx, self.host(ctx, &prior.on)?, prior).await
    }

    async fn create(&self, _: &Context, planned: HostTakeover) -> Result<HostTakeover> {
        Ok(planned)
    }

    async fn update(&self, ctx: &Context, prior: HostTakeover, planned: HostTakeover) -> Result<HostTakeover> {
        if prior.pending == true.into() {
            // The plan may be a saved one, and a node's turn comes long after it anyway.
            let host = self.host(ctx, &planned.on)?;
            if let Observed::Failing(HostTakeover { changed: Computed::Known(paths), .. }, _) =
                read_probed(ctx, host.clone(), prior).await?
            {
                let message = format!("this step {}", undoing(&paths.join(", "), host.name()));
                ctx.require_consent(STALE_ADOPTION, host.name(), message, STALE_REMEDY)?;
            }
            run(&host, &["keep", &planned.owner], planned.ordering.timeout.limit).await?;
        }
        Ok(planned)
    }
}

impl Probed for HostTakeover {
    fn probe(&self, _: &Context) -> String {
        let same = |(path, digest): (&String, &String)| {
            let path = quote(path);
            format!("[ \"$(sha256sum 2>/dev/null <{path})\" = '{digest}  -' ] || printf 'changed=%s\\n' {path}\n")
        };
        format!(
            "{} || [ -e {UNDONE}/files ] || exit 0
            echo pending=yes
            if [ -e {KEPT}/owner ]; then echo \"owner=$(cat {KEPT}/owner)\"; exit; fi
            {}",
            self.pending == true.into(),
            self.digests.known().into_iter().flatten().map(same).collect::<String>()
        )
    }

    fn interpret(mut self, text: &str) -> Result<Observed<HostTakeover>> {
        self.pending.set(self.inherited == true.into() && field(text, "pending") == "yes");
        let (owner, changed) = (field(text, "owner"), fields(text, "changed").map(String::from).collect_vec());
        let rivalled = !owner.is_empty() && owner != self.owner;
        let why = match changed.as_slice() {
            _ if rivalled => Some(RIVAL.to_owned()),
            [] => None,
            paths => Some(format!("since the cluster was adopted, someone has changed {}", paths.join(", "))),
        };
        self.rivalled.put(rivalled.then_some(true));
        self.changed.put(Some(changed).filter(|paths| !paths.is_empty()));
        Ok(match why {
            Some(why) => Observed::Failing(self, why),
            None => Observed::Present(self),
        })
    }
}
