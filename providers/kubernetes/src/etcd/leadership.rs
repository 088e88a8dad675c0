//! Moving etcd's leadership off a machine that is about to go down, so that no write waits for an election.

use kprov_contract::prelude::*;

use super::objects::Member;
use super::session::Etcd;
use super::survey::Survey;

pub fn announce(draft: &mut Draft<Member>) {
    if let Some(name) = draft.known(Member::NAME).filter(|_| draft.request.maintenance().is_some()) {
        let text = format!("moves etcd's leadership away from {name}, if it leads and another member can");
        draft.before_downtime(Disruption::new(Harm::Drain, text));
    }
}

pub async fn step_down(etcd: &Etcd, ctx: &Context, gate: &Member) -> Result<()> {
    let step_down = |survey: Survey| async move {
        let Some(live) = survey.member_of(&gate.join) else { return Ok(()) };
        // Whether the cluster can do without this member is for the quorum guard to say.
        let Some((own, heir)) = live.answer.as_ref().zip(survey.healthy(Some(live.member.id)).ok()) else {
            return Ok(());
        };
        if own.status.leader == Some(live.member.id) {
            ctx.progress(format!("moving etcd's leadership away from {}", live.name));
            own.client.hand_leadership_to(heir.status.header.member_id).await?;
        }
        Ok(())
    };
    etcd.change(ctx, &gate.cluster, "etcd's leadership to move", gate.step.timeout, step_down).await
}
