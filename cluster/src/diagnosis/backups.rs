//! The backups that a cluster takes by itself.

use kprov_kubernetes::etcd::backups::{Backups, Taken};

use super::prelude::*;

#[derive(Serialize)]
pub struct Schedule {
    /// The etcd cluster's.
    pub name: String,
    pub every: String,
    pub places: Vec<String>,
    pub newest: Option<Taken>,
    pub late: bool,
    pub problem: Option<String>,
}

pub async fn schedules(subject: &Subject) -> Vec<Schedule> {
    together(subject.all::<Backups>().iter().map(|backups| schedule(subject, backups))).await
}

async fn schedule(subject: &Subject, backups: &Backups) -> Schedule {
    let standing = promptly(backups.standing(&subject.pool, &subject.ctx)).await;
    let mut places = backups.places();
    subject.secrets.hide_in_names(&mut places);
    Schedule {
        name: subject.ctx.object(&backups.cluster).map(|cluster| cluster.name).unwrap_or_default(),
        every: backups.period(),
        places,
        late: standing.as_ref().is_ok_and(|standing| standing.late.is_some()),
        problem: standing.as_ref().map_or_else(|why| Some(why.clone()), |standing| standing.problem()),
        newest: standing.ok().and_then(|standing| standing.newest),
    }
}

pub async fn check(subject: &Subject) -> Checked {
    let all = subject.all::<Backups>();
    let findings = all.iter().zip(schedules(subject).await).filter_map(|(backups, found)| {
        let cause = format!("the backups of etcd {} {}", found.name, if found.late { "are late" } else { "fail" });
        let fix = "mend what the nodes name, or correct etcd_backups; `kprov apply` then takes a backup at once";
        let id = backups.cluster.to_string();
        let timers = subject.all::<Join>().iter().filter(|join| join.cluster == backups.cluster);
        let timers = timers.map(|join| Piece::Unit(subject.host_name(&join.host), "etcd-backup.timer".into()));
        let finding = Finding::new(backups, cause, fix).seen(found.problem?).unless([Piece::Quorum(id)]);
        Some(finding.unless(timers.filter(|_| found.late)))
    });
    Checked::of(all.len(), findings)
}
