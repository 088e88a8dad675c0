//! Defragmenting, and getting out of the `NOSPACE` alarm. A member answers nothing while its database is rewritten, so
//! that begins only when all are healthy, and never on the leader.

use kprov_contract::prelude::*;

use super::client::NO_SPACE;
use super::disk;
use super::objects::Membership;
use super::quorum::Refusal;
use super::session::Etcd;
use super::space::{self, Space, mebibytes};
use super::survey::{Answer, HostState, Live, Survey};

pub const REPAIR_FIRST: &str = "repair, replace or remove that member first";

/// Why no member can be spared, if that is so.
pub fn obstacle(survey: &Survey) -> Option<String> {
    let seats = survey.seats.iter().filter_map(|seat| Some((&seat.join.name, seat.trouble()?)));
    let others = survey.members.iter().filter(|live| live.healthy().is_none());
    let mut unwell = seats.chain(others.map(|live| (&live.name, "it does not serve".to_owned())));
    let unwell = unwell.next().map(|(name, why)| format!("{name} is not healthy: {why}"));
    unwell.or_else(|| (!survey.agreed).then(|| "it has no quorum".to_owned()))
}

/// Every member, if all are healthy.
fn all_healthy(survey: &Survey) -> Result<Vec<(&Live, &Answer)>> {
    if let Some(reason) = obstacle(survey) {
        // One that is only busy or catching up is worth the wait.
        let lasting = survey.seats.iter().any(|seat| matches!(seat.host, HostState::Unreachable(_)));
        bail!(Refusal { reason, remedy: REPAIR_FIRST, lasting });
    }
    Ok(survey.members.iter().filter_map(|live| Some((live, live.healthy()?))).collect())
}

fn leads(answer: &Answer) -> bool {
    answer.status.leader == Some(answer.status.header.member_id)
}

impl Etcd {
    /// Defragments these members, and gives up on the rest if `judge` fails for one that is done.
    pub(super) async fn defragment(
        &self,
        ctx: &Context,
        record: &Membership,
        mut names: BTreeSet<String>,
        judge: fn(&Space) -> Result<()>,
    ) -> Result<()> {
        let (cluster, timeout) = (&record.cluster, record.step.timeout);
        while !names.is_empty() {
            // This is where a request to stop is heard.
            ctx.pause(Duration::ZERO).await?;
            let remaining = &names;
            let next = |survey: Survey| async move { self.defragment_next(ctx, &survey, remaining).await };
            let Some(name) = self.change(ctx, cluster, "etcd to spare a member", timeout, next).await? else { break };
            let done = &name;
            let measure = |survey: Survey| async move {
                let members = all_healthy(&survey)?;
                let (_, answer) = members.iter().find(|(live, _)| live.name == *done).context("it has left")?;
                Ok((answer.status.size, Space::of(done, answer).await?))
            };
            let (size, space) = self.change(ctx, cluster, &format!("{name} to catch up"), timeout, measure).await?;
            ctx.progress(format!("defragmented {name}, whose database is now {} MiB", mebibytes(size)));
            judge(&space)?;
            names.remove(&name);
        }
        Ok(())
    }

    /// Gives the name of the one that it did, if any of them is still a member.
    async fn defragment_next(
        &self,
        ctx: &Context,
        survey: &Survey,
        names: &BTreeSet<String>,
    ) -> Result<Option<String>> {
        let members = all_healthy(survey)?;
        let due = members.iter().filter(|(live, _)| names.contains(&live.name));
        let Some(&(live, answer)) = due.min_by_key(|(live, answer)| (leads(answer), &live.name)) else {
            return Ok(None);
        };
        let name = &live.name;

        // etcd writes the new file beside the old one, and some versions stop if the disk fills meanwhile.
        if let Some(seat) = survey.seat_of(live) {
            let room = disk::room(&self.pool.host(ctx, &seat.join.host)?, &seat.join).await?;
            let needed = answer.status.size_in_use + answer.status.size_in_use / 10;
            if room < needed {
                let (dir, [room, needed]) = (&seat.join.data_dir, [room, needed].map(mebibytes));
                let reason = format!("defragmenting {name} needs {needed} MiB in {dir}, which has {room} MiB free");
                bail!(Refusal { reason, remedy: "make room on that disk", lasting: true });
            }
        }
        if leads(answer) && members.len() > 1 {
            ctx.progress(format!("moving etcd's leadership away from {name}"));
            answer.client.hand_leadership_to(survey.healthy(Some(live.member.id))?.status.header.member_id).await?;
            bail!("{name} has just given up the lead");
        }
        ctx.progress(format!("defragmenting {name}, of {} MiB", mebibytes(answer.status.size)));
        // It may still be at work, so a second try could stop another member beside it.
        let failed = |error| Refusal {
            reason: format!("cannot defragment {name}: {error:#}"),
            remedy: "the other members were left alone; run `kprov doctor`",
            lasting: true,
        };
        answer.client.defragment().await.map_err(failed)?;
        Ok(Some(name.clone()))
    }

    /// If etcd is full, drops its history and defragments it. Says whether it did.
    pub(super) async fn make_room(&self, ctx: &Context, record: &Membership) -> Result<bool> {
        let compact = |survey: Survey| async move {
            let revision = survey.healthy(None)?.status.header.revision;
            if survey.alarm() != Some(NO_SPACE) || !Space::of_all(&survey).await?.iter().any(Space::is_full) {
                return Ok(None);
            }
            let members = all_healthy(&survey)?;
            ctx.progress(format!("compacting etcd's history up to revision {revision}"));
            // The first call starts it on all. Each member tells only when its own is over.
            for (_, answer) in &members {
                answer.client.compact(revision).await?;
            }
            Ok(Some(members.iter().map(|(live, _)| live.name.clone()).collect()))
        };
        let names = self.change(ctx, &record.cluster, "etcd to compact", record.step.timeout, compact).await?;
        let Some(names) = names else { return Ok(false) };
        self.defragment(ctx, record, names, has_room).await.map(|()| true)
    }
}

/// All members hold the same data, so the first that is still full speaks for the rest.
fn has_room(space: &Space) -> Result<()> {
    ensure!(
        !space.is_full(),
        "etcd still has the {NO_SPACE} alarm, because its live data is too large: {} after compacting and \
         defragmenting; {}, and then run `kprov apply`",
        space.usage(),
        space.raise()
    );
    Ok(())
}

/// The free space, in MiB, of each member that a request to defragment is for.
pub fn due(survey: &Survey, force: bool) -> BTreeMap<String, u64> {
    let statuses = survey.members.iter().filter_map(|live| Some((&live.name, &live.answer.as_ref()?.status)));
    let due = statuses.filter(|(_, status)| force || space::is_worth_defragmenting(status));
    due.map(|(name, status)| (name.clone(), space::free(status) / space::MIB)).collect()
}
