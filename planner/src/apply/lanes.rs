//! Holds a plugin's steps back until it has room for them. Their intents are then stored only as they start, so a crash
//! leaves few creations in doubt.

use std::collections::VecDeque;

use crate::client::Client;
use crate::common::*;

/// As in Terraform, whose providers are written for it.
const WIDTH: usize = 10;

#[derive(Default)]
struct Lane {
    running: usize,
    waiting: VecDeque<NodeIndex>,
}

pub(super) struct Lanes {
    width: usize,
    /// By [`Client::id`].
    lanes: BTreeMap<Str, Lane>,
}

impl Lanes {
    pub fn new(parallelism: Option<usize>) -> Lanes {
        Lanes { width: parallelism.unwrap_or(WIDTH).max(1), lanes: BTreeMap::new() }
    }

    fn of(&mut self, client: &Client) -> Option<&mut Lane> {
        client.source.as_ref().map(|_| self.lanes.entry(client.id.clone()).or_default())
    }

    /// Whether the step has to wait, in which case [`Lanes::next`] gives it back.
    pub fn holds(&mut self, client: &Client, node: NodeIndex) -> bool {
        let width = self.width;
        self.of(client).filter(|lane| lane.running >= width).map(|lane| lane.waiting.push_back(node)).is_some()
    }

    pub fn enter(&mut self, client: &Client) {
        self.of(client).into_iter().for_each(|lane| lane.running += 1);
    }

    pub fn leave(&mut self, client: &Client) {
        self.of(client).into_iter().for_each(|lane| lane.running -= 1);
    }

    pub fn has_next(&self) -> bool {
        self.lanes.values().any(|lane| lane.running < self.width && !lane.waiting.is_empty())
    }

    pub fn next(&mut self) -> Option<NodeIndex> {
        self.lanes.values_mut().filter(|lane| lane.running < self.width).find_map(|lane| lane.waiting.pop_front())
    }
}
