//! Shows what a command prints, unless that could reveal a secret.

use std::collections::VecDeque;

use kprov_contract::prelude::*;
use kprov_lang::{SENSITIVE, holds_private_key};

const KEPT_LINES: usize = 20;

pub struct Transcript<'a> {
    ctx: &'a Context,
    /// A command can print any encoding of a secret that it was given, so none of its output is safe.
    secret: bool,
    /// The last line began a private key, or was part of one.
    in_key: bool,
    tail: VecDeque<String>,
}

impl<'a> Transcript<'a> {
    pub fn new(ctx: &'a Context, config: &Value) -> Transcript<'a> {
        let secret = config.deep_marks().sensitive;
        if secret {
            ctx.progress("(output suppressed, because the provisioner is given a sensitive value)");
        }
        Transcript { ctx, secret, in_key: false, tail: VecDeque::new() }
    }

    pub fn announce(&self, command: &str) {
        if !self.secret {
            self.ctx.progress(format!("running {command}"));
        }
    }

    pub fn line(&mut self, line: &str) {
        let line = line.trim_end();
        if self.secret || line.is_empty() {
            return;
        }
        let was_in_key = self.in_key;
        let is_key = holds_private_key(line);
        self.in_key = (was_in_key || (is_key && line.contains("-----BEGIN "))) && !line.contains("-----END ");
        if was_in_key {
            return;
        }
        let line = if is_key { SENSITIVE } else { line };
        self.ctx.progress(line);
        if self.tail.len() == KEPT_LINES {
            self.tail.pop_front();
        }
        self.tail.push_back(line.into());
    }

    /// Fails, with the last lines, unless the status is 0.
    pub fn finish(self, what: &str, status: i32) -> Result<()> {
        let tail: String = self.tail.iter().flat_map(|line| ["\n", line]).collect();
        ensure!(status == 0, "{what} exited with status {status}{tail}");
        Ok(())
    }
}
