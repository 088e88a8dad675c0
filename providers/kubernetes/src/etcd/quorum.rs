//! The quorum rules. They are pure, and judge a plan and each of its steps alike.

use std::collections::BTreeMap;

use itertools::Itertools;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, serde::Deserialize)]
pub enum Move {
    /// The member stops, if it runs, and comes back healthy.
    Restart(String),
    Remove(String),
    /// It joins as a learner and is promoted. A stale member of that name is removed first.
    Add(String),
}

/// The voters of one cluster. Learners have no part in quorum.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Roster {
    /// Whether each is healthy; or, while quorum is lost, whether it runs.
    pub up: BTreeMap<String, bool>,
    pub lost: bool,
}

#[derive(Debug, Default)]
pub struct Verdict {
    /// The quorum at each step.
    pub steps: Vec<String>,
    /// The cluster is too small to serve during a restart.
    pub downtime: bool,
}

#[derive(Debug, thiserror::Error)]
#[error("{reason}")]
pub struct Refusal {
    pub reason: String,
    pub remedy: &'static str,
    /// Waiting for members to recover will not help.
    pub lasting: bool,
}

const REPAIR: &str = "repair, replace or remove the members that are down first";
const RESTORE: &str = "bring back the members that are down; if their data is lost, run `kprov restore`";

pub fn quorum(voters: usize) -> usize {
    voters / 2 + 1
}

impl Roster {
    /// Makes moves that may all be under way at once, or says why they are not safe.
    pub fn make(&mut self, moves: &[Move]) -> Result<Verdict, Refusal> {
        let mut next = self.clone();
        let mut verdict = Verdict::default();
        let (mut restarts, mut removals, mut additions) = (Vec::new(), Vec::new(), Vec::new());
        for step in moves {
            match step {
                Move::Restart(name) => restarts.push(name),
                Move::Remove(name) => removals.push(name),
                Move::Add(name) => additions.push(name),
            }
        }
        removals.extend(&additions);
        restarts.retain(|name| self.up.contains_key(*name) && !removals.contains(name));
        let (resting, repaired): (Vec<_>, Vec<_>) = restarts.iter().partition(|name| !self.lost && self.up[**name]);

        next.stop(&resting, &mut verdict)?;
        next.repair(&repaired, &mut verdict);
        removals.sort_by_key(|name| self.up.get(*name));
        for name in removals {
            next.remove(name, &mut verdict)?;
        }
        for name in additions {
            next.add(name, &mut verdict)?;
        }
        next.up.extend(resting.into_iter().map(|name| (name.clone(), true)));
        *self = next;
        Ok(verdict)
    }

    fn stop(&mut self, names: &[&String], verdict: &mut Verdict) -> Result<(), Refusal> {
        if names.is_empty() {
            return Ok(());
        }
        let (before, all_up) = (self.to_string(), self.healthy() == self.up.len());
        self.up.extend(names.iter().map(|name| ((*name).clone(), false)));
        let who = names.iter().join(", ");
        if !self.has_quorum() {
            if self.up.len() > 2 {
                let together = "restart fewer members at once: give each node a `rollout` with `max_unavailable = 1`";
                let reason = format!("restarting {who} would lose quorum: now {before}; then {self}");
                return Err(Refusal { reason, remedy: if all_up { together } else { REPAIR }, lasting: all_up });
            }
            verdict.downtime = true;
        }
        let downtime = if verdict.downtime { " (downtime)" } else { "" };
        verdict.steps.push(format!("restart {who}: {}{downtime}", self.tally()));
        Ok(())
    }

    /// Restarting what isn't serving risks nothing.
    fn repair(&mut self, names: &[&String], verdict: &mut Verdict) {
        if !names.is_empty() {
            self.up.extend(names.iter().map(|name| ((*name).clone(), true)));
            self.lost &= self.healthy() < quorum(self.up.len());
            verdict.steps.push(format!("repair {}: {}", names.iter().join(", "), self.tally()));
        }
    }

    fn remove(&mut self, name: &str, verdict: &mut Verdict) -> Result<(), Refusal> {
        if !self.up.contains_key(name) {
            return Ok(());
        }
        if self.up.len() == 1 {
            let reason = format!("{name} is the only member: without it 0 voters hold the data, and quorum needs 1");
            let remedy = "add a node first; if the member's data is already lost, run `kprov restore`";
            return Err(Refusal { reason, remedy, lasting: true });
        }
        self.require_quorum(&format!("removing {name}"))?;
        let before = self.to_string();
        self.up.remove(name);
        if !self.has_quorum() {
            let reason = format!("removing {name} would lose quorum: now {before}; then {self}");
            return Err(Refusal { reason, remedy: REPAIR, lasting: false });
        }
        verdict.steps.push(format!("remove {name}: {}", self.tally()));
        Ok(())
    }

    fn add(&mut self, name: &str, verdict: &mut Verdict) -> Result<(), Refusal> {
        if self.up.is_empty() {
            let reason = format!("{name} has nothing to join: no member is left, and an empty disk never founds again");
            let remedy = "run `kprov restore`; to start again with no data, `-replace` the etcd_cluster";
            return Err(Refusal { reason, remedy, lasting: true });
        }
        self.require_quorum(&format!("adding {name}"))?;
        if self.healthy() < self.up.len() {
            let reason = format!("etcd admits {name} only while every voter is up: {self}");
            return Err(Refusal { reason, remedy: REPAIR, lasting: false });
        }
        self.up.insert(name.to_owned(), true);
        verdict.steps.push(format!("add {name}: {}", self.tally()));
        Ok(())
    }

    fn require_quorum(&self, doing: &str) -> Result<(), Refusal> {
        let reason = format!("{doing} needs quorum, and there is none: {self}");
        if self.has_quorum() { Ok(()) } else { Err(Refusal { reason, remedy: RESTORE, lasting: false }) }
    }

    fn healthy(&self) -> usize {
        self.up.values().filter(|up| **up).count()
    }

    fn has_quorum(&self) -> bool {
        !self.lost && self.healthy() >= quorum(self.up.len())
    }

    fn tally(&self) -> String {
        format!("{} of {} up, quorum {}", self.healthy(), self.up.len(), quorum(self.up.len()))
    }
}

/// The arithmetic: `1 of 3 voters up (down: b, c), quorum is 3/2+1 = 2`.
impl std::fmt::Display for Roster {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let voters = self.up.len();
        write!(f, "{} of {voters} voters up", self.healthy())?;
        let down: Vec<_> = self.up.iter().filter(|(_, up)| !**up).map(|(name, _)| name).collect();
        if !down.is_empty() {
            write!(f, " (down: {})", down.iter().join(", "))?;
        }
        let leaderless = if self.lost { ", no leader" } else { "" };
        write!(f, "{leaderless}, quorum is {voters}/2+1 = {}", quorum(voters))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Capitals are up.
    fn roster(members: &str) -> Roster {
        let up: BTreeMap<_, _> = members.chars().map(|c| (c.to_lowercase().to_string(), c.is_uppercase())).collect();
        Roster { lost: up.values().filter(|up| **up).count() * 2 <= up.len(), up }
    }

    /// `~a` restarts, `-a` removes and `+a` adds.
    fn moves(text: &str) -> Vec<Move> {
        let one = |word: &str| match word.split_at(1) {
            ("~", name) => Move::Restart(name.into()),
            ("-", name) => Move::Remove(name.into()),
            (_, name) => Move::Add(name.into()),
        };
        text.split(' ').map(one).collect()
    }

    #[test]
    fn safe_moves_leave_the_expected_members() {
        for (before, wave, after, downtime) in [
            ("ABC", "~a", "ABC", false),
            ("ABCDE", "~a ~b", "ABCDE", false),
            ("A", "~a", "A", true),
            ("AB", "~b", "AB", true),
            ("A", "+b", "AB", false),
            ("AB", "-a +a", "AB", false),
            ("ABc", "+c", "ABC", false),
            ("ABc", "-c +d", "ABD", false),
            ("ABCde", "+d +e", "ABCDE", false),
            ("Abc", "~a ~b ~c", "ABC", false),
            ("Abc", "~b +c", "ABC", false),
        ] {
            let mut members = roster(before);
            let verdict = members.make(&moves(wave)).unwrap_or_else(|refusal| panic!("{before} {wave}: {refusal}"));
            assert_eq!((members, verdict.downtime), (roster(after), downtime), "{before} {wave}");
        }
    }

    #[test]
    fn refusals_show_their_arithmetic() {
        for (before, wave, reason) in [
            ("ABc", "~a", "then 1 of 3 voters up (down: a, c), quorum is 3/2+1 = 2"),
            ("ABc", "-a", "then 1 of 2 voters up (down: c), quorum is 2/2+1 = 2"),
            ("ABc", "~a ~c", "restarting a would lose quorum"),
            ("ABC", "~a ~b", "restarting a, b would lose quorum"),
            ("ABc", "+d", "only while every voter is up"),
            ("Abc", "-c", "needs quorum, and there is none: 1 of 3 voters up (down: b, c), no leader"),
            ("A", "-a +a", "a is the only member"),
            ("a", "+a", "a is the only member"),
            ("", "+a", "never founds again"),
        ] {
            let refusal = roster(before).make(&moves(wave)).unwrap_err();
            assert!(refusal.reason.contains(reason), "{before} {wave}: {refusal}");
        }
    }

    /// Against plain majorities, over histories of edits and failures.
    #[test]
    fn no_accepted_move_costs_a_majority_and_no_safe_one_is_refused() {
        let majority = |up: &BTreeMap<String, bool>| up.values().filter(|up| **up).count() * 2 > up.len();
        let (mut accepted, mut refused) = (0, 0);
        for seed in 0..300 {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut members = roster(&"ABCDEFG"[..random.usize(1..=7)]);
            for _ in 0..40 {
                let name = random.char('a'..='g').to_string();
                if random.u8(..4) == 0 {
                    members.up.entry(name).and_modify(|up| *up = !*up);
                    members.lost = !majority(&members.up);
                    continue;
                }
                let before = members.clone();
                let (mut stopped, mut without) = (before.up.clone(), before.up.clone());
                stopped.entry(name.clone()).and_modify(|up| *up = false);
                let removable = without.remove(&name).is_none() || (!before.lost && majority(&without));
                let (step, safe) = match random.u8(..3) {
                    0 => (Move::Restart(name), before.lost || before.up.len() <= 2 || majority(&stopped)),
                    1 => (Move::Remove(name), removable),
                    _ => (Move::Add(name), removable && !before.lost && without.values().all(|up| *up)),
                };
                let outcome = members.make(std::slice::from_ref(&step));
                assert_eq!(outcome.is_ok(), safe, "seed {seed}: {step:?} on {before}: {outcome:?}");
                assert_eq!(members.lost, !majority(&members.up), "seed {seed}: {step:?} on {before}");
                assert!(!members.up.is_empty() && (before.lost || !members.lost), "seed {seed}");
                match outcome {
                    Ok(verdict) => {
                        assert!(!verdict.downtime || before.up.len() <= 2, "seed {seed}");
                        accepted += 1;
                    }
                    Err(_) => {
                        assert_eq!(members, before, "seed {seed}: a refusal changes nothing");
                        refused += 1;
                    }
                }
            }
        }
        assert!(accepted > 1000 && refused > 1000, "{accepted} accepted, {refused} refused");
    }

    #[test]
    fn a_wave_keeps_a_majority_however_its_restarts_overlap() {
        for seed in 0..2000 {
            let mut random = fastrand::Rng::with_seed(seed);
            let names = "ABCDEFG"[..random.usize(3..=7)].chars();
            let members: String = names.map(|c| if random.u8(..5) == 0 { c.to_ascii_lowercase() } else { c }).collect();
            let before = roster(&members);
            let chosen: Vec<_> = before.up.keys().filter(|_| random.u8(..3) == 0).cloned().collect();
            let untouched = before.up.iter().filter(|(name, up)| **up && !chosen.contains(name)).count();
            let wave: Vec<_> = chosen.into_iter().map(Move::Restart).collect();
            let safe = before.lost || untouched * 2 > before.up.len();
            assert_eq!(before.clone().make(&wave).is_ok(), safe, "seed {seed}: {wave:?} on {before}");
        }
    }
}
