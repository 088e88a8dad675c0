//! The words for where each node stands: a table for a terminal, and lines for a log.

use console::{Alignment, measure_text_width, pad_str};
use kprov_cluster::progress::{Line, News, Phase, Tracker};

use crate::prelude::*;
use crate::render::{count, elapsed};

/// How long a log leaves a node unmentioned while it waits for something new.
const NEW_WAIT: Duration = Duration::from_secs(10);
/// And while it waits for the same thing.
pub const REMINDER: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct Nodes {
    tracker: Tracker,
    clocks: Vec<Clock>,
}

struct Clock {
    /// When a node reached its first stage. A cluster's time is that of the whole apply.
    began: Option<Instant>,
    /// When its stage last changed.
    since: Instant,
    mentioned: Instant,
    /// What the log last said that it waits for.
    status: Option<String>,
}

/// A line to print.
pub struct Report {
    pub text: String,
    /// The table does not show it, or not for long.
    pub lasts: bool,
}

impl Nodes {
    pub fn new(plan: &Plan) -> Nodes {
        let (tracker, now) = (Tracker::new(plan), Instant::now());
        let clock =
            |row| Clock { began: tracker.is_cluster(row).then_some(now), since: now, mentioned: now, status: None };
        Nodes { clocks: (0..tracker.rows()).map(clock).collect(), tracker }
    }

    pub fn is_empty(&self) -> bool {
        self.clocks.is_empty()
    }

    pub fn covers(&self, event: &Event) -> bool {
        self.tracker.covers(event)
    }

    pub fn follow(&mut self, event: &Event) -> Vec<Report> {
        self.tracker.follow(event).into_iter().map(|news| self.report(news)).collect()
    }

    fn report(&mut self, news: News) -> Report {
        let (News::Stage(row, text) | News::Milestone(row, text) | News::Remark(row, text)) = &news;
        let (clock, phase, now) = (&mut self.clocks[*row], self.tracker.phase(*row), Instant::now());
        let mut text = one_line(text);
        clock.mentioned = now;
        match &news {
            News::Stage(..) => {
                (clock.since, clock.status) = (now, None);
                if phase == Phase::Working {
                    clock.began.get_or_insert(now);
                }
                if let (Phase::Done, Some(began)) = (phase, clock.began) {
                    text += &format!(" after {}", elapsed(now - began));
                }
                text = paint(phase, &text);
            }
            News::Milestone(_, status) => clock.status = Some(status.clone()),
            News::Remark(..) => {}
        }
        Report { text: format!("{}: {text}", self.name(*row)), lasts: matches!(news, News::Remark(..)) }
    }

    fn name(&self, row: usize) -> String {
        one_line(self.tracker.name(row))
    }

    /// A line for each row that the log has been silent about for too long.
    pub fn reminders(&mut self) -> Vec<String> {
        let now = Instant::now();
        (0..self.clocks.len()).filter_map(|row| self.reminder(row, now)).collect()
    }

    fn reminder(&mut self, row: usize, now: Instant) -> Option<String> {
        let (clock, phase) = (&self.clocks[row], self.tracker.phase(row));
        let silence = now - clock.mentioned;
        // Ever rarer for a node that only waits for others, or a long rollout's log would grow with the square of its nodes.
        let patience = if phase == Phase::Working { NEW_WAIT } else { REMINDER.max(clock.mentioned - clock.since) };
        if phase.is_over() || silence < patience || (phase != Phase::Working && self.tracker.is_cluster(row)) {
            return None;
        }
        let Line { stage, status } = self.tracker.line(row);
        if silence < REMINDER && (status.is_none() || status == clock.status) {
            return None;
        }
        let detail = status.clone().or_else(|| self.tracker.running(row).map(ToString::to_string));
        let detail = detail.map(|detail| format!(": {}", one_line(&detail))).unwrap_or_default();
        let took = elapsed(now - clock.since);
        let line = format!("{}: still {} [{took} elapsed]{detail}", self.name(row), one_line(&stage));
        (self.clocks[row].mentioned, self.clocks[row].status) = (now, status);
        Some(line)
    }

    /// At most `room` lines. If the rows need more, it has the failed and the active ones, and counts the rest.
    pub fn table(&mut self, room: usize, width: usize) -> Vec<String> {
        // Where rows must be left out anyway, a few more give way to the whole status of the first ones.
        let for_statuses = if self.clocks.len() > room { room / 4 } else { 0 };
        self.lay_out(room - for_statuses, for_statuses, width)
    }

    /// The table to leave behind, which has every row that failed.
    pub fn last_table(&mut self, room: usize, width: usize) -> Vec<String> {
        let must_show = |row: &usize| self.tracker.is_cluster(*row) || self.tracker.phase(*row) == Phase::Failed;
        self.lay_out(room.max((0..self.clocks.len()).filter(must_show).count() + 1), 0, width)
    }

    fn lay_out(&mut self, room: usize, for_statuses: usize, width: usize) -> Vec<String> {
        let phases: Vec<_> = (0..self.clocks.len()).map(|row| self.tracker.phase(row)).collect();
        let shown = choose(&phases, |row| self.tracker.is_cluster(row), room);
        let names = shown.iter().map(|row| self.name(*row)).collect_vec();
        let column = names.iter().map(|name| measure_text_width(name)).max().unwrap_or(0).min((width / 3).max(8));
        let rest = (shown.len() < phases.len() && room > 0).then(|| tally(&phases, &shown));
        let mut spare = for_statuses + room.saturating_sub(shown.len() + usize::from(rest.is_some()));
        let mut lines = Vec::new();
        for (row, name) in shown.into_iter().zip(names) {
            let line = self.tracker.line(row);
            let name = pad_str(&shorten(&name, column), column, Alignment::Left, None).into_owned();
            let time = if width < 50 { String::new() } else { format!("{:>6}  ", self.time(row, phases[row])) };
            let head = format!("  {name}  {time}{}", paint(phases[row], &one_line(&line.stage)));
            let own = with_status(head, &line, width, spare.min(3));
            spare -= own.len() - 1;
            lines.extend(own);
        }
        lines.extend(rest);
        lines
    }

    /// How long the row has been under way.
    fn time(&self, row: usize, phase: Phase) -> String {
        let Clock { began, since, .. } = self.clocks[row];
        match began {
            None => String::new(),
            Some(began) if phase.is_over() => elapsed(since - began),
            Some(began) => elapsed(began.elapsed()),
        }
    }
}

fn is_notable(phase: Phase) -> bool {
    matches!(phase, Phase::Failed | Phase::Working | Phase::Paused | Phase::Stopped)
}

/// The rows to show, in order, leaving a line for the count of the others.
fn choose(phases: &[Phase], is_cluster: impl Fn(usize) -> bool, room: usize) -> Vec<usize> {
    if phases.len() <= room {
        return (0..phases.len()).collect();
    }
    let notable = (0..phases.len()).filter(|row| is_cluster(*row) || is_notable(phases[*row]));
    let urgency = |row: &usize| (phases[*row] != Phase::Failed, !is_cluster(*row), phases[*row], *row);
    notable.k_smallest_by_key(room.saturating_sub(1), urgency).sorted().collect()
}

fn tally(phases: &[Phase], shown: &[usize]) -> String {
    let mut counts = BTreeMap::<Phase, usize>::new();
    for (_, phase) in phases.iter().enumerate().filter(|(row, _)| shown.binary_search(row).is_err()) {
        *counts.entry(if *phase == Phase::Paused { Phase::Queued } else { *phase }).or_default() += 1;
    }
    let word = |phase: Phase| match phase {
        Phase::Failed => "failed",
        Phase::Working => "working",
        Phase::Paused | Phase::Queued => "waiting",
        Phase::Stopped => "stopped",
        Phase::NotStarted => "not started",
        Phase::Done => "done",
    };
    let parts = counts.iter().map(|(phase, number)| paint(*phase, &format!("{number} {}", word(*phase)))).join(", ");
    format!("  {}: {parts}", count(phases.len() - shown.len(), if shown.is_empty() { "node" } else { "more node" }))
}

/// A row with its status: beside it if that fits, or else on at most `spare` lines below, or else in brief.
fn with_status(head: String, line: &Line, width: usize, spare: usize) -> Vec<String> {
    let (Some(whole), Some(brief)) = (line.status.as_deref().map(one_line), line.brief_status().map(one_line)) else {
        return vec![head];
    };
    let fits = measure_text_width(&head) + 2 + measure_text_width(&whole) <= width;
    if fits || spare == 0 {
        return vec![format!("{head}: {}", style(if fits { whole } else { brief }).cyan())];
    }
    let below = wrap(&whole, width.saturating_sub(6), spare).into_iter();
    [format!("{head}:")].into_iter().chain(below.map(|part| format!("      {}", style(part).cyan()))).collect()
}

/// Breaks text at spaces into at most `most` lines. The last takes all that is left.
fn wrap(text: &str, width: usize, most: usize) -> Vec<String> {
    let mut lines = Vec::<String>::new();
    for word in text.split(' ') {
        let is_last = lines.len() == most;
        match lines.last_mut() {
            Some(line) if is_last || measure_text_width(line) + measure_text_width(word) < width => {
                line.extend([" ", word])
            }
            _ => lines.push(word.into()),
        }
    }
    lines
}

/// Names mostly differ at their ends.
fn shorten(name: &str, width: usize) -> String {
    let mut ends = name.char_indices().map(|(at, _)| &name[at..]);
    let end = ends.find(|end| measure_text_width(end) < width).unwrap_or_default();
    if measure_text_width(name) <= width { name.into() } else { format!("…{end}") }
}

fn paint(phase: Phase, text: &str) -> String {
    let text = style(text);
    match phase {
        Phase::Failed => text.red().bold(),
        Phase::Stopped => text.yellow(),
        Phase::Done => text.green(),
        Phase::Working => text,
        Phase::Paused | Phase::Queued | Phase::NotStarted => text.dim(),
    }
    .to_string()
}
