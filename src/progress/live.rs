//! On a terminal: finished steps scroll by above a bar and the steps that are running.

use console::Term;
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};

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
    bar: ProgressBar,
    /// Lines wait for the next tick, because each print redraws everything below it.
    unprinted: Vec<String>,
}

impl Live {
    pub fn if_terminal() -> Option<Live> {
        let target = ProgressDrawTarget::stdout();
        (!target.is_hidden()).then(|| {
            let bar = ProgressBar::with_draw_target(None, target).with_style(look("{spinner} {prefix} {elapsed}{msg}"));
            Live { bar: bar.with_prefix("Working..."), unprinted: Vec::new() }
        })
    }

    pub fn show(&mut self, event: &Event, line: String) {
        match event {
            Event::Refreshing { .. } => self.bar.set_prefix(line),
            Event::Applying { steps } => {
                self.bar.set_length(*steps as u64);
                self.bar.set_style(look("{spinner} [{bar:30}] {pos}/{len} steps, {elapsed}{msg}"));
            }
            Event::Turn { .. } => self.unprinted.push(line),
            Event::Finished { .. } | Event::Failed { .. } => {
                self.unprinted.push(line);
                self.bar.inc(1);
            }
            Event::Unneeded { .. } | Event::Skipped { .. } => self.bar.inc(1),
            Event::Started { .. } | Event::Progress { .. } | Event::Transferred { .. } => {}
        }
    }

    pub fn draw(&mut self, running: &BTreeMap<ObjectKey, Running>) {
        self.flush();
        let (rows, columns) = Term::stdout().size();
        let room = usize::from(rows.saturating_sub(4) / 2).clamp(1, 10);
        let oldest = running.iter().sorted_by_key(|(_, step)| step.started).collect_vec();
        let mut lines = Vec::new();
        for (object, step) in oldest.iter().take(room) {
            lines.push(format!("  {:>6} {} {object}", elapsed(step.started.elapsed()), verbs(step.operation).0));
            lines.extend((!step.status.is_empty()).then(|| format!("         {}", style(&step.status).cyan())));
        }
        lines.extend((oldest.len() > room).then(|| format!("         and {} more", oldest.len() - room)));
        let width = usize::from(columns).max(20) - 1;
        self.bar.set_message(lines.iter().map(|line| format!("\n{}", truncate_str(line, width, "…"))).join(""));
        self.bar.tick();
    }

    fn flush(&mut self) {
        if !self.unprinted.is_empty() {
            self.bar.println(std::mem::take(&mut self.unprinted).join("\n"));
        }
    }
}

impl Drop for Live {
    fn drop(&mut self) {
        self.flush();
        self.bar.finish_and_clear();
    }
}

fn look(template: &'static str) -> ProgressStyle {
    ProgressStyle::with_template(template).expect("the template is valid").progress_chars("=> ")
}
