//! Shows the engine's events as they happen.

mod json;
mod live;
mod nodes;
mod screen;

use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};

use parking_lot::Mutex;

use self::live::{Live, Running};
use self::nodes::{Nodes, REMINDER};
use self::screen::Screen;
use crate::prelude::*;
use crate::render::json::VERSION;
use crate::render::{count, elapsed, stream, verbs};
use crate::timeline::Recorder;
use crate::view::View;

const TICK: Duration = Duration::from_millis(100);

pub struct Progress(Arc<Mutex<Board>>);

/// What is under way.
struct Board {
    view: View,
    live: Option<Live>,
    /// The steps that no node's line speaks for.
    running: BTreeMap<ObjectKey, Running>,
    nodes: Nodes,
    recorder: Recorder,
}

impl Progress {
    pub fn start(view: View) -> Progress {
        if view == View::Json {
            stream::emit("version", &format!("kprov {VERSION}"), json!({ "kprov": VERSION, "ui": "1.2" }));
        }
        let (nodes, recorder) = Default::default();
        let board = Board { view, live: None, running: BTreeMap::new(), nodes, recorder };
        Progress(Arc::new(Mutex::new(board)))
    }

    pub fn events(&self) -> Events {
        let board = self.0.clone();
        Events::new(move |event| board.lock().show(&event))
    }

    /// Keeps the display moving while `work` runs, and clears it afterwards.
    pub fn during<T>(&self, work: impl FnOnce() -> T) -> T {
        let is_human = self.0.lock().view == View::Human;
        self.0.lock().live = is_human.then(Live::if_terminal).flatten();
        let result = std::thread::scope(|scope| {
            let (_working, finished) = mpsc::channel::<()>();
            scope.spawn(move || {
                while finished.recv_timeout(TICK) == Err(RecvTimeoutError::Timeout) {
                    self.0.lock().tick();
                }
            });
            work()
        });
        self.0.lock().close();
        result
    }

    /// Has the next [`Progress::during`] show the steps of this plan's clusters by node. JSON has every step.
    pub fn by_node(&self, plan: &Plan) {
        let mut board = self.0.lock();
        if board.view == View::Human {
            board.nodes = Nodes::new(plan);
        }
    }

    pub fn save_timeline(&self, plan: &Plan) -> Result<()> {
        std::mem::take(&mut self.0.lock().recorder).save(plan)
    }
}

impl Board {
    fn show(&mut self, event: &Event) {
        self.recorder.record(event);
        self.live.iter_mut().for_each(|live| live.count(event));
        if !self.nodes.covers(event) {
            self.show_step(event);
        } else if let Event::Failed { object, operation, error } = event {
            self.print(&failure(object, *operation, &printable(&error.message).replace('\n', "\n    ")));
        }
        for report in self.nodes.follow(event) {
            if report.lasts || self.live.is_none() {
                self.print(&report.text);
            }
        }
    }

    fn print(&mut self, line: &str) {
        match &mut self.live {
            Some(live) => live.screen.print(line),
            None => say!("{line}"),
        }
    }

    /// Leaves the nodes on the terminal as they ended.
    fn close(&mut self) {
        let mut nodes = std::mem::take(&mut self.nodes);
        if let Some(mut live) = self.live.take().filter(|live| live.has_steps() && !nodes.is_empty()) {
            live.screen.print("");
            nodes.last_table(Screen::height(), Screen::width()).iter().for_each(|line| live.screen.print(line));
        }
    }

    fn show_step(&mut self, event: &Event) {
        self.track(event);
        let Some(line) = describe(event) else { return };
        match (&mut self.live, self.view) {
            (Some(live), _) => live.show(event, line),
            (None, View::Json) => json::event(event, &console::strip_ansi_codes(&line)),
            (None, View::Human) if matches!(event, Event::Applying { .. }) => say!(""),
            (None, View::Human) => say!("{line}"),
        }
    }

    fn track(&mut self, event: &Event) {
        match event {
            Event::Started { object, operation } => {
                let now = Instant::now();
                let running = Running { operation: *operation, started: now, reminded: now, status: String::new() };
                self.running.insert(object.clone(), running);
            }
            Event::Progress { address, message } => self.set_status(address, one_line(message)),
            Event::Transferred { address, done, total } => {
                let [done, total] = [*done, *total].map(indicatif::HumanBytes);
                self.set_status(address, format!("{done} of {total}"));
            }
            Event::Finished { object, .. } | Event::Failed { object, .. } => drop(self.running.remove(object)),
            _ => {}
        }
    }

    fn set_status(&mut self, address: &Address, status: String) {
        let first = self.running.range_mut(ObjectKey::from(address.clone())..).next();
        if let Some((_, running)) = first.filter(|(key, _)| key.address == *address) {
            running.status = status;
        }
    }

    fn tick(&mut self) {
        if let Some(live) = &mut self.live {
            return live.draw(&self.running, &mut self.nodes);
        }
        self.nodes.reminders().iter().for_each(|line| say!("{line}"));
        for (object, running) in self.running.iter_mut().filter(|(_, running)| running.reminded.elapsed() >= REMINDER) {
            running.reminded = Instant::now();
            let (doing, took) = (verbs(running.operation).0.to_lowercase(), running.started.elapsed());
            let line = format!("{object}: Still {doing}... [{} elapsed] {}", elapsed(took), running.status);
            match self.view {
                View::Human => say!("{}", line.trim_end()),
                View::Json => json::reminder(object, running, line.trim_end()),
            }
        }
    }
}

fn failure(object: &ObjectKey, operation: Operation, message: &str) -> String {
    let cause = message.strip_prefix(&format!("{object}: ")).unwrap_or(message).trim_end();
    format!("{object}: {}: {cause}", style(format!("{} failed", verbs(operation).1)).red())
}

fn describe(event: &Event) -> Option<String> {
    Some(match event {
        Event::Refreshing { objects: 0 } | Event::Applying { steps: 0 } | Event::Transferred { .. } => return None,
        Event::Refreshing { objects } => format!("Refreshing {}...", count(*objects, "object")),
        Event::Applying { steps } => format!("Applying {}", count(*steps, "step")),
        Event::Turn { unit } => {
            let line = one_line(&format!("Rolling out to {} ({} of {})", unit.name, unit.group, unit.cluster));
            style(line).bold().to_string()
        }
        Event::Started { object, operation } => format!("{object}: {}...", verbs(*operation).0),
        Event::Progress { address, message } => format!("{address}: {}", one_line(message)),
        Event::Finished { object, operation, took } => {
            format!("{object}: {} complete after {}", verbs(*operation).1, elapsed(*took))
        }
        Event::Unneeded { object } => format!("{object}: Nothing to change after all"),
        Event::Failed { object, operation, error } => {
            failure(object, *operation, &one_line(error.message.lines().next().unwrap_or_default()))
        }
        Event::Skipped { object, .. } => format!("{object}: Not started"),
    })
}
