//! Opens ephemeral resources during the plan where it can, and leaves the others for apply.

use super::evaluator::{Evaluator, Failed, Outcome};
use crate::common::*;
use crate::config::ResourceBlock;
use crate::diff::merge;
use crate::ephemeral::{self, Reopening};

impl Evaluator<'_> {
    /// Gives what references to the instance get. Its change holds none of that.
    pub(super) fn open_ephemeral(&mut self, scope: usize, block: &Arc<ResourceBlock>, at: usize) -> Outcome<Value> {
        let (kind, tape) = (self.instances[at].kind.clone(), self.run.tape);
        let Some(wanted) = &self.instances[at].wanted else { return Err(Failed) };
        let read = wanted.arguments.iter().map(|(_, sources)| sources.clone());
        let (config, read) = (wanted.config.clone(), Sources::union_all(read.chain([wanted.declared.clone()])));
        let ctx = Context::new(self.run.world.clone(), self.changes[at].object.address.clone());
        let ctx = ctx.hiding(vec![config.clone()]).locating(Some(block.locator()));
        let unopened = merge(&kind.schema.attributes, &config, None).marked(&Marks::EPHEMERAL);
        let question = format!("open {}", ctx.address());
        self.changes[at].after = Some(Value::object::<Str>([]));

        if tape.replaying && tape.recall_text(&question).is_some() {
            let promise = Promise::new(at as u32);
            let value = promise.stand_in(&unopened);
            self.reopenings.push(Reopening { kind, ctx, config, promise });
            return Ok(value);
        }
        let is_ready = config.is_wholly_known() && kind.client.is_settled() && !self.is_changing(&read);
        if self.run.validating || tape.replaying || !is_ready {
            self.validate_data(scope, at, &ctx)?;
            (self.changes[at].action, self.changes[at].reasons) =
                (Action::Read, vec!["what it reads is not applied yet".into()]);
            return Ok(unopened);
        }
        tape.record_text(question, String::new());
        let opened = self.run.wait(ephemeral::open(&kind, &ctx, &config)).ok_or(Failed)?;
        opened.map_err(|error| self.fail(scope, self.changes[at].blame(error)))
    }
}
