//! On a terminal: finished steps scroll by above a bar, the nodes, and the other steps that are running.

use super::nodes::Nodes;
use super::screen::Screen;
use crate::prelude::*;
use crate::render::{elapsed, verbs};

/// A step that is under way.
pub struct Running {
    pub operation: Operation,
    pub started: Instant,
    pub reminded: Instant,
    pub status: String,
}

pub struct Live {
    pub screen: Screen,
    started: Instant,
    heading: String,
    /// How many steps have ended, and how many there are.
    steps: Option<(usize, usize)>,
}

impl Live {
    pub fn if_terminal() -> Option<Live> {
        Some(Live {
            screen: Screen::if_terminal()?,
            started: Instant::now(),
            heading: "Working...".into(),
            steps: None,
        })
    }

    pub fn has_steps(&self) -> bool {
        self.steps.is_some()
    }

    pub fn count(&mut self, event: &Event) {
        match (event, &mut self.steps) {
            (Event::Applying { steps: steps @ 1.. }, _) => self.steps = Some((0, *steps)),
            (
                Event::Finished { .. } | Event::Failed { .. } | Event::Unneeded { .. } | Event::Skipped { .. },
                Some((ended, _)),
            ) => *ended += 1,
            _ => {}
        }
    }

    pub fn show(&mut self, event: &Event, line: String) {
        match event {
            Event::Refreshing { .. } => self.heading = line,
            Event::Turn { .. } | Event::Finished { .. } | Event::Failed { .. } => self.screen.print(&line),
            _ => {}
        }
    }

    pub fn draw(&mut self, running: &BTreeMap<ObjectKey, Running>, nodes: &mut Nodes) {
        let room = Screen::height() - 1;
        let steps = steps(running, if nodes.is_empty() { room } else { room / 3 });
        let table = nodes.table(room.saturating_sub(steps.len()), Screen::width());
        self.screen.draw(&[vec![self.bar()], table, steps].concat());
    }

    fn bar(&self) -> String {
        let took = self.started.elapsed();
        let spinner = ['⠋', '⠙', '⠹', '⠸', '⠼', '⠴', '⠦', '⠧', '⠇', '⠏'][took.subsec_millis() as usize / 100];
        let Some((ended, all)) = self.steps else { return format!("{spinner} {} {}", self.heading, elapsed(took)) };
        let width = Screen::width().saturating_sub(32).min(30);
        let bar = if width < 5 { String::new() } else { format!("[{:width$}] ", "=".repeat(width * ended / all)) };
        format!("{spinner} {bar}{ended}/{all} steps, {}", elapsed(took))
    }
}

/// The steps that have run longest, in at most `room` lines unless that is too few for one.
fn steps(running: &BTreeMap<ObjectKey, Running>, room: usize) -> Vec<String> {
    let shown = (room.saturating_sub(1) / 2).clamp(1, 10);
    let mut lines = Vec::new();
    for (object, step) in running.iter().k_smallest_by_key(shown, |(object, step)| (step.started, *object)) {
        lines.push(format!("  {:>6} {} {object}", elapsed(step.started.elapsed()), verbs(step.operation).0));
        lines.extend((!step.status.is_empty()).then(|| format!("         {}", style(&step.status).cyan())));
    }
    lines.extend((running.len() > shown).then(|| format!("         and {} more", running.len() - shown)));
    lines
}
