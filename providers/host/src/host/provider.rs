//! What the resources on hosts share during a run.

use kprov_contract::prelude::*;
use kprov_ssh::{Host, Pool};

use super::arguments::OnHost;
use super::first_contact::FirstContact;
use super::start_group::StartGroups;

pub struct HostProvider {
    pub(super) pool: Arc<Pool>,
    pub(super) first_contact: FirstContact,
    pub(super) groups: StartGroups,
}

impl HostProvider {
    pub fn new(pool: Arc<Pool>) -> HostProvider {
        HostProvider { pool: pool.patient(), first_contact: FirstContact::new(pool), groups: StartGroups::default() }
    }

    pub(super) fn host(&self, ctx: &Context, on: &OnHost) -> Result<Host> {
        self.pool.host(ctx, &on.host)
    }
}
