//! Reads data sources during the plan where it can, and leaves the others for apply.

use anyhow::Context as _;
use futures::{StreamExt, stream};

use super::evaluator::{Evaluator, Failed, Outcome};
use super::reference::resource_name;
use crate::catalog::{Handler, Kind};
use crate::common::*;
use crate::config::ResourceBlock;
use crate::contract;
use crate::diff::merge;
use crate::instance::Instance;

impl Evaluator<'_> {
    pub(super) fn read_data(&mut self, scope: usize, block: &Arc<ResourceBlock>, changes: &[usize]) -> Outcome<()> {
        let names_resource = names_resource(&block.body);
        let mut reads = Vec::new();
        for &at in changes {
            let kind = self.instances[at].kind.clone();
            let Some(wanted) = &self.instances[at].wanted else { continue };
            let (config, declared) = (wanted.config.clone(), wanted.declared.clone());
            let direct = Sources::union_all(wanted.arguments.iter().map(|(_, sources)| sources.clone()));
            let settled = kind.client.is_settled();
            let ctx = Context::new(self.run.world.clone(), self.changes[at].object.address.clone())
                .with_standing(self.changes[at].standing.clone())
                .hiding(vec![config.clone()])
                .locating(Some(block.locator()));
            let offline = matches!(&kind.handler, Handler::Data(source) if source.reads_only_state());
            let reason =
                if self.run.sketching || !config.is_wholly_known() || (!offline && (!settled || self.run.validating)) {
                    "its arguments are known only after apply"
                } else if !matches!(&kind.handler, Handler::Data(source) if source.is_pure(&config))
                    && (self.is_changing(&declared) || (names_resource && self.is_changing(&direct)))
                {
                    "it depends on a resource that changes"
                } else {
                    let tape = self.run.tape;
                    reads.push(async move {
                        let live = async { Ok(Some(read(&kind, &ctx, &config).await?)) };
                        let answer = tape.ask(format!("data {}", ctx.address()), &ctx, &config, live).await;
                        let answer = answer.and_then(|value| value.context("the saved plan doesn't hold it"));
                        (at, answer.map_err(|error| contract::explain(&error, &[&config])))
                    });
                    continue;
                };
            if let Handler::Data(source) = &kind.handler
                && !self.run.validating
                && let Err(error) = source.check_early(&ctx, &config)
            {
                return Err(self.fail(scope, self.changes[at].blame(contract::explain(&error, &[&config]))));
            }
            self.validate_data(scope, at, &ctx)?;
            self.leave_unread(scope, at)?;
            (self.changes[at].action, self.changes[at].reasons) = (Action::Read, vec![reason.into()]);
            self.warn_of_answer(at);
        }
        let mut answers = stream::iter(reads).buffered(16);
        while let Some((at, value)) = self.run.wait(answers.next()).ok_or(Failed)? {
            match value.map_err(|error| self.changes[at].blame(error)) {
                Ok(value) if awaits_download(&self.instances[at].kind, &value) => {
                    self.leave_unread(scope, at)?;
                    let change = &mut self.changes[at];
                    change.after = change.after.as_ref().map(|unread| with_known(unread, &value));
                    (change.action, change.reasons) = (Action::Read, vec!["it is downloaded when apply begins".into()]);
                }
                Ok(value) => {
                    self.write_down(scope, &value, &block.span)?;
                    self.changes[at].after = Some(value);
                    self.warn_of_answer(at);
                }
                Err(mut error) if block.advisory => {
                    error.severity = Severity::Warning;
                    self.diagnostics.push(error);
                    self.leave_unread(scope, at)?;
                }
                Err(error) => return Err(self.fail(scope, error)),
            }
        }
        Ok(())
    }

    /// Has the provider judge the arguments of what is not read yet.
    pub(super) fn validate_data(&mut self, scope: usize, at: usize, ctx: &Context) -> Outcome<()> {
        let Instance { kind, wanted: Some(wanted), .. } = &self.instances[at] else { return Ok(()) };
        let (Handler::Data(source), false) = (&kind.handler, self.run.tape.replaying) else { return Ok(()) };
        let verdict = self.run.wait(source.validate(ctx, &wanted.config)).ok_or(Failed)?;
        let verdict = verdict.map_err(|error| self.changes[at].blame(contract::explain(&error, &[&wanted.config])));
        verdict.map_err(|error| self.fail(scope, error))
    }

    fn warn_of_answer(&mut self, at: usize) {
        let change = &self.changes[at];
        if let (Handler::Data(source), Some(answer)) = (&self.instances[at].kind.handler, &change.after) {
            let ctx = Context::new(self.run.world.clone(), change.object.address.clone());
            self.diagnostics.extend(source.warnings(&ctx, answer).into_iter().map(|one| change.blame(one)));
        }
    }

    fn leave_unread(&mut self, scope: usize, at: usize) -> Outcome<()> {
        let Instance { kind, wanted: Some(wanted), .. } = &self.instances[at] else { return Ok(()) };
        let planned =
            contract::conform(&kind.schema, &merge(&kind.schema.attributes, &wanted.config, None), &wanted.config);
        self.changes[at].after = Some(planned.map_err(|error| self.fail(scope, error))?);
        Ok(())
    }

    pub(super) fn is_changing(&mut self, sources: &Sources) -> bool {
        let changes = |at: usize| self.changes[at].acts();
        self.changing.any(sources.root(), &changes)
    }
}

/// A source that fetches files leaves out, from a plan's answer, the hash of one that only apply will see.
fn awaits_download(kind: &Kind, answer: &Value) -> bool {
    let fetches = matches!(&kind.handler, Handler::Data(source) if source.fetches_files());
    fetches && kind.schema.attribute("sha256").is_some() && answer.attr("sha256").is_null()
}

/// `object`, with the attributes that `answer` has a value for.
pub(crate) fn with_known(object: &Value, answer: &Value) -> Value {
    let known = answer.entries().iter().filter(|(_, value)| !value.is_null() && value.is_wholly_known());
    known.fold(object.clone(), |object, (name, value)| object.with(name, value.clone()))
}

/// A direct reference to a resource counts as `depends_on`, as it does in Terraform.
fn names_resource(body: &Body) -> bool {
    let mut references = body.attributes.iter().flat_map(|argument| argument.expr.references());
    references.any(|reference| resource_name(reference).is_some_and(|name| !name.data))
        || body.blocks.iter().any(|block| names_resource(&block.body))
}

pub(crate) async fn read(kind: &Kind, ctx: &Context, config: &Value) -> Result<Value, Diagnostic> {
    if ctx.address().ephemeral {
        return crate::ephemeral::open(kind, ctx, config).await;
    }
    let Handler::Data(source) = &kind.handler else { unreachable!("{} is not a data source", kind.schema.name) };
    let value = source.read(ctx, config).await.map_err(|error| contract::explain(&error, &[config]))?;
    let value = contract::conform(&kind.schema, &value, config)?;
    contract::check_known(&kind.schema, &value).map(|()| value)
}
