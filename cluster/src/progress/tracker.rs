//! Follows the events of an apply, and says where each node and cluster stands.
//!
//! A node's steps run side by side, so its stage is not simply that of the last one to start. It keeps a stage while
//! a step of that stage runs, and never goes back to one that it has left.

use kprov_contract::{Event, Operation};
use kprov_state::{InstanceKey, ObjectKey};

use super::layout::{Layout, Source, Step, removes};
use super::order::Order;
use super::stage::{Stage, Voice};
use crate::prelude::*;

/// How [`Context::wait_for`] begins its messages.
const WAITING: &str = "waiting for ";
const FOR_NODES: &str = "waiting for its nodes";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Phase {
    Failed,
    /// A step is running, or is about to.
    Working,
    /// It has begun, and needs something else to finish first.
    Paused,
    Queued,
    /// It had begun when the run ended.
    Stopped,
    NotStarted,
    Done,
}

impl Phase {
    pub fn is_over(self) -> bool {
        !matches!(self, Phase::Working | Phase::Paused | Phase::Queued)
    }
}

/// Where a node or a cluster stands.
#[derive(Debug, PartialEq, Eq)]
pub struct Line {
    /// Such as `starting etcd`, `waiting for cp1 (starting etcd)` or `done`.
    pub stage: String,
    /// What a step says that it is doing or waiting for.
    pub status: Option<String>,
}

impl Line {
    /// The status without what is waited for, which the stage mostly implies.
    pub fn brief_status(&self) -> Option<&str> {
        let status = self.status.as_deref()?;
        Some(status.strip_prefix(WAITING).and_then(|wait| wait.split_once(": ")).map_or(status, |(_, seen)| seen))
    }
}

/// What an event changes that is worth telling. Each names a row.
#[derive(Debug, PartialEq, Eq)]
pub enum News {
    /// It has reached the stage, or the end, that these words say.
    Stage(usize, String),
    /// A step within a stage that a person may have to act on, such as by switching a machine on.
    Milestone(usize, String),
    /// Something that was done to the cluster, or left undone.
    Remark(usize, String),
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Run {
    Pending,
    Running,
    Passed,
    /// It failed or was skipped, so it holds up what follows it for good.
    Lost,
}

/// What has happened to a row so far.
struct Standing {
    stage: Stage,
    left: BTreeSet<Stage>,
    end: Option<Phase>,
    /// Its steps that have not ended, and for a cluster also its nodes.
    open: usize,
    /// How many of those steps have each stage.
    ahead: BTreeMap<Stage, usize>,
    running: BTreeSet<(Option<Stage>, usize)>,
    /// No step before this place in the row is pending.
    next: usize,
    has_begun: bool,
    is_cut_short: bool,
    has_turn: bool,
    /// What its objects last said, and the number of that event.
    statuses: BTreeMap<Address, (usize, String)>,
}

#[derive(Default)]
pub struct Tracker {
    layout: Layout,
    order: Order,
    runs: Vec<Run>,
    rows: Vec<Standing>,
    events: usize,
    news: Vec<News>,
}

impl Tracker {
    pub fn new(plan: &Plan) -> Tracker {
        Tracker::of(&Source {
            changes: &plan.changes,
            graph: &plan.graph,
            waves: &plan.waves,
            call_of: &|address| plan.call_of(address).map(|call| &call.module),
            shown_unit: &|change| plan.shown_unit(change),
        })
    }

    pub(super) fn of(source: &Source) -> Tracker {
        let order = Order::new(source.graph);
        let layout = Layout::new(source, &order);
        let mut rows = Vec::<Standing>::new();
        for row in &layout.rows {
            let mut ahead = BTreeMap::new();
            for stage in row.steps.iter().filter_map(|vertex| layout.steps[*vertex].as_ref()?.stage) {
                *ahead.entry(stage).or_default() += 1;
            }
            row.cluster.into_iter().for_each(|cluster| rows[cluster].open += 1);
            rows.push(Standing {
                stage: Stage::Waiting,
                left: BTreeSet::new(),
                end: None,
                open: row.steps.len(),
                ahead,
                running: BTreeSet::new(),
                next: 0,
                has_begun: false,
                is_cut_short: false,
                has_turn: false,
                statuses: BTreeMap::new(),
            });
        }
        Tracker { runs: vec![Run::Pending; layout.steps.len()], layout, order, rows, ..Tracker::default() }
    }

    /// How many rows there are. They are numbered in the order to show them in.
    pub fn rows(&self) -> usize {
        self.rows.len()
    }

    pub fn name(&self, row: usize) -> &str {
        &self.layout.rows[row].name
    }

    pub fn is_cluster(&self, row: usize) -> bool {
        self.layout.rows[row].is_cluster
    }

    /// Whether a row speaks for this event, which then needs no line of its own.
    pub fn covers(&self, event: &Event) -> bool {
        match event {
            Event::Refreshing { .. } | Event::Applying { .. } => false,
            Event::Turn { unit } => self.layout.named.contains_key(&(unit.cluster.clone(), unit.name.clone())),
            Event::Progress { address, .. } | Event::Transferred { address, .. } => self.covers_object(address),
            Event::Started { object, .. }
            | Event::Finished { object, .. }
            | Event::Unneeded { object }
            | Event::Failed { object, .. }
            | Event::Skipped { object, .. } => self.covers_object(&object.address),
        }
    }

    fn covers_object(&self, address: &Address) -> bool {
        self.layout.speakers.contains_key(address)
    }

    pub fn follow(&mut self, event: &Event) -> Vec<News> {
        self.events += 1;
        match event {
            Event::Refreshing { .. } => {}
            Event::Applying { .. } => (0..self.rows()).for_each(|row| self.queue(row)),
            Event::Turn { unit } => {
                // Where several read alike, each one's turn shows when its first disruptive step starts.
                if let Some(&[row]) = self.layout.named.get(&(unit.cluster.clone(), unit.name.clone())).map(|it| &**it)
                {
                    self.open_turn(row);
                }
            }
            Event::Started { object, operation } => self.record(object, *operation, Run::Running, false),
            Event::Finished { object, operation, .. } => self.record(object, *operation, Run::Passed, false),
            Event::Unneeded { object } => self.record(object, Operation::Update, Run::Passed, false),
            Event::Failed { object, operation, .. } => self.record(object, *operation, Run::Lost, true),
            Event::Skipped { object, operation } => self.record(object, *operation, Run::Lost, false),
            Event::Progress { address, message } => self.hear(address, message.clone()),
            Event::Transferred { address, done, total } => self.hear(address, transfer(address, *done, *total)),
        }
        std::mem::take(&mut self.news)
    }

    fn queue(&mut self, row: usize) {
        if self.layout.rows[row].turn.as_ref().is_some_and(|turn| turn.follows_another && !turn.is_addition) {
            self.rows[row].stage = Stage::WaitingForTurn;
            let ahead = self.layout.rows[row].turn.as_ref().and_then(|turn| self.behind(turn.wave - 1));
            self.news.push(News::Stage(row, turn_wait(ahead)));
        }
    }

    fn open_turn(&mut self, row: usize) {
        let standing = &mut self.rows[row];
        (standing.has_turn, standing.has_begun) = (true, true);
        standing.statuses.clear();
        if self.layout.rows[row].turn.as_ref().is_some_and(|turn| turn.drains_first) {
            self.enter(row, Stage::Draining);
        }
    }

    fn hear(&mut self, address: &Address, message: String) {
        let Some(speaker) = self.layout.speakers.get(address) else { return };
        let (row, standing) = (speaker.row, &mut self.rows[speaker.row]);
        // That a node has joined is said by its being done.
        if speaker.voice == Voice::Remarks && standing.stage != Stage::Joining && !message.starts_with(WAITING) {
            standing.statuses.remove(address);
            return self.news.push(News::Remark(row, message));
        }
        if speaker.voice == Voice::Milestones {
            self.news.push(News::Milestone(row, message.clone()));
        }
        standing.statuses.insert(address.clone(), (self.events, message));
    }

    fn record(&mut self, object: &ObjectKey, operation: Operation, run: Run, failed: bool) {
        let vertex = |removes| self.layout.vertices.get(&(object.clone(), removes)).copied();
        let (Some(own), spared) = (vertex(removes(operation)), vertex(true)) else { return };
        // A replacement that turns out to be an update has no deletion, and nothing else says so.
        if let Some(deletion) = spared.filter(|_| operation == Operation::Update) {
            self.spare(own);
            self.advance(deletion, Run::Passed, false);
        }
        self.advance(own, run, failed);
    }

    /// A machine that stays is not being created.
    fn spare(&mut self, vertex: usize) {
        let Some(Step { row: Some(row), stage: Some(stage @ Stage::CreatingMachine), .. }) =
            &mut self.layout.steps[vertex]
        else {
            return;
        };
        let ahead = &mut self.rows[*row].ahead;
        count_down(ahead, *stage);
        *stage = Stage::ChangingMachine;
        *ahead.entry(*stage).or_default() += 1;
    }

    fn advance(&mut self, vertex: usize, run: Run, failed: bool) {
        if matches!(self.runs[vertex], Run::Passed | Run::Lost) {
            return;
        }
        self.runs[vertex] = run;
        let Some(Step { object, row: Some(row), stage, needs_turn, .. }) = &self.layout.steps[vertex] else { return };
        let (row, standing) = (*row, &mut self.rows[*row]);
        standing.statuses.remove(&object.address);
        if run == Run::Running {
            standing.has_begun = true;
            standing.running.insert((*stage, vertex));
            if *needs_turn {
                standing.has_turn = true;
                // The drain that opens a turn is no step, so only the next one shows that it is over.
                if standing.stage == Stage::Draining {
                    standing.statuses.clear();
                }
            }
            return self.move_on(row);
        }
        standing.running.remove(&(*stage, vertex));
        stage.iter().for_each(|stage| count_down(&mut standing.ahead, *stage));
        standing.is_cut_short |= run == Run::Lost;
        if failed && standing.end.is_none() {
            standing.end = Some(Phase::Failed);
            self.tell(row);
        }
        if run == Run::Passed {
            self.move_on(row);
        }
        self.close_one(row);
    }

    /// Takes the row to the first stage that runs and is new, once its own is through.
    fn move_on(&mut self, row: usize) {
        let standing = &self.rows[row];
        let is_held = self.layout.rows[row].turn.as_ref().is_some_and(|turn| !turn.is_addition && !standing.has_turn);
        if is_held || standing.end.is_some() {
            return;
        }
        let is_free = |stage: Stage| !standing.runs(standing.stage) || standing.stage.yields_to(stage);
        // A check says more once nothing else is left to do.
        let is_due = |stage: Stage| stage != Stage::Checking || standing.ahead.len() == 1 || !standing.has_stage();
        let is_new = |stage: Stage| stage != standing.stage && !standing.left.contains(&stage);
        let mut stages = standing.ahead.keys().copied();
        if let Some(stage) =
            stages.find(|stage| is_new(*stage) && standing.runs(*stage) && is_free(*stage) && is_due(*stage))
        {
            self.enter(row, stage);
        }
    }

    fn enter(&mut self, row: usize, stage: Stage) {
        let standing = &mut self.rows[row];
        standing.left.insert(std::mem::replace(&mut standing.stage, stage));
        self.tell(row);
    }

    /// One of the row's steps, or of a cluster's nodes, has ended.
    fn close_one(&mut self, row: usize) {
        let standing = &mut self.rows[row];
        standing.open -= 1;
        if standing.open > 0 {
            return;
        }
        let (is_cut_short, has_begun) = (standing.is_cut_short, standing.has_begun);
        if standing.end.is_none() {
            standing.end = Some(match (is_cut_short, has_begun) {
                (false, _) => Phase::Done,
                (true, true) => Phase::Stopped,
                (true, false) => Phase::NotStarted,
            });
            self.tell(row);
        }
        if let Some(cluster) = self.layout.rows[row].cluster {
            self.rows[cluster].is_cut_short |= is_cut_short;
            self.rows[cluster].has_begun |= has_begun;
            self.close_one(cluster);
        }
    }

    fn tell(&mut self, row: usize) {
        self.news.push(News::Stage(row, self.stage(row)));
    }

    /// The row's stage or end, without what it waits for.
    fn stage(&self, row: usize) -> String {
        let Standing { stage, end, .. } = &self.rows[row];
        match end {
            None => stage.to_string(),
            Some(Phase::Done) => "done".into(),
            Some(Phase::NotStarted) => "not started".into(),
            Some(Phase::Failed) => "failed".into(),
            Some(_) if *stage == Stage::WaitingForTurn => "stopped before its turn".into(),
            Some(_) => "stopped, not finished".into(),
        }
    }

    pub fn phase(&self, row: usize) -> Phase {
        let standing = &self.rows[row];
        match standing.end {
            Some(end) => end,
            None if !standing.running.is_empty() || !standing.statuses.is_empty() || self.drains(row) => Phase::Working,
            None if standing.has_stage() || standing.has_turn => Phase::Paused,
            None => Phase::Queued,
        }
    }

    fn drains(&self, row: usize) -> bool {
        let drains_first = self.layout.rows[row].turn.as_ref().is_some_and(|turn| turn.drains_first);
        drains_first && self.rows[row].stage == Stage::Draining
    }

    /// Where the row stands, and what it waits for.
    pub fn line(&mut self, row: usize) -> Line {
        let phase = self.phase(row);
        if phase.is_over() {
            return Line { stage: self.stage(row), status: None };
        }
        let standing = &self.rows[row];
        let status = self.status(row);
        let stage = if phase != Phase::Working {
            self.wait(row).unwrap_or_else(|| self.stage(row))
        } else if standing.has_stage() {
            self.stage(row)
        } else {
            // What can be done before a turn is done early, and the guards are asked as it opens.
            let stages = standing.running.iter().filter_map(|(stage, _)| *stage);
            match stages.min() {
                Some(stage) => stage.to_string(),
                None if standing.running.is_empty() => self.stage(row),
                None => Stage::Preparing.to_string(),
            }
        };
        Line { stage, status }
    }

    /// The latest that a step of the row's stage has said, or any other step once those are through.
    fn status(&self, row: usize) -> Option<String> {
        let standing = &self.rows[row];
        let is_of_stage = |address: &Address| {
            let vertices = [false, true].map(|removes| self.layout.vertices.get(&(address.clone().into(), removes)));
            let mut steps = vertices.into_iter().filter_map(|vertex| self.layout.steps[*vertex?].as_ref());
            steps.any(|step| step.stage == Some(standing.stage))
        };
        let said =
            standing.statuses.iter().filter(|(address, _)| !standing.runs(standing.stage) || is_of_stage(address));
        said.map(|(_, said)| said).max().map(|(_, status)| status.clone())
    }

    /// One of the steps that the row is running.
    pub fn running(&self, row: usize) -> Option<&ObjectKey> {
        let (_, vertex) = self.rows[row].running.last()?;
        self.layout.steps[*vertex].as_ref().map(|step| &step.object)
    }

    /// What holds up a row that runs nothing.
    fn wait(&mut self, row: usize) -> Option<String> {
        let Tracker { layout, order, runs, rows, .. } = self;
        let holds = |vertex: usize| {
            runs[vertex] != Run::Passed && layout.steps[vertex].as_ref().is_some_and(|step| !step.is_forgotten)
        };
        let (steps, standing) = (&layout.rows[row].steps, &mut rows[row]);
        while steps.get(standing.next).is_some_and(|vertex| !holds(*vertex)) {
            standing.next += 1;
        }
        let Some(&next) = steps.get(standing.next) else {
            return layout.rows[row].is_cluster.then(|| FOR_NODES.into());
        };
        let obstacle = order.obstacle(next, holds)?;
        let step = self.layout.steps[obstacle].as_ref()?;
        let Some(other) = step.row.filter(|_| step.is_covered) else {
            return Some(format!("{WAITING}{}", step.object));
        };
        let turn = |row: usize| self.layout.rows[row].turn.as_ref().map(|turn| turn.wave);
        if let (Some(own), Some(theirs), false) = (turn(row), turn(other), self.rows[row].has_turn)
            && theirs < own
        {
            return Some(turn_wait(self.behind(theirs)));
        }
        let (name, phase) = (self.name(other), self.phase(other));
        Some(match step.awaited {
            _ if other == row => return None,
            _ if phase.is_over() => format!("held up by {name} ({})", self.stage(other)),
            Some(what) => format!("{WAITING}{what} on {name}"),
            None if self.layout.rows[other].cluster == Some(row) => FOR_NODES.into(),
            None if phase == Phase::Working && self.rows[other].has_stage() => {
                format!("{WAITING}{name} ({})", self.stage(other))
            }
            None => format!("{WAITING}{name}"),
        })
    }

    /// Names the nodes of a wave.
    fn behind(&self, wave: usize) -> Option<String> {
        Some(match self.layout.waves[wave][..] {
            [] => return None,
            [only] => self.name(only).to_owned(),
            [first, second] => format!("{} and {}", self.name(first), self.name(second)),
            [first, ref others @ ..] => format!("{} and {} others", self.name(first), others.len()),
        })
    }
}

impl Standing {
    fn runs(&self, stage: Stage) -> bool {
        self.running.range((Some(stage), 0)..=(Some(stage), usize::MAX)).next().is_some()
    }

    fn has_stage(&self) -> bool {
        self.stage > Stage::WaitingForTurn
    }
}

fn count_down(counts: &mut BTreeMap<Stage, usize>, stage: Stage) {
    match counts.get_mut(&stage) {
        Some(count @ 2..) => *count -= 1,
        _ => drop(counts.remove(&stage)),
    }
}

fn turn_wait(behind: Option<String>) -> String {
    format!("{}{}", Stage::WaitingForTurn, behind.map(|names| format!(", behind {names}")).unwrap_or_default())
}

fn transfer(address: &Address, done: u64, total: u64) -> String {
    // A node's files have keys such as `cp1/kubelet`.
    let file = match &address.key {
        InstanceKey::Name(key) => key.split_once('/').map(|(_, file)| format!("sending {file}, ")),
        _ => None,
    };
    format!("{}{} of {} MiB", file.unwrap_or_default(), done.div_ceil(1 << 20), total.div_ceil(1 << 20))
}
