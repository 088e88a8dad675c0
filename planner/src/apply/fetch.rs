//! Gets the files that a plan's steps will copy, before the first step, so that no download can fail half way.

use futures::{StreamExt, TryStreamExt, stream};

use crate::Plan;
use crate::catalog::Handler;
use crate::common::*;
use crate::evaluate::{read_data, with_known};

const AT_ONCE: usize = 8;

/// The arguments as they were written, with the plan's answer beside them.
pub(super) fn pinned(config: &Value, planned: &Value) -> Value {
    with_known(&with_known(config, planned), config)
}

/// Reads again each data source that fetches files, with the plan's answer among its arguments to check them against.
/// [`Context::is_applying`] tells it whether a step needs them.
/// Returns the warnings of those that go without their files.
pub(super) async fn files(plan: &Plan) -> Result<Vec<Diagnostic>, Diagnostic> {
    let script = &plan.inner;
    let steps = plan.changes.iter().filter(|change| !change.object.address.data);
    let steps = steps.filter(|change| change.acts());
    let arguments = steps.flat_map(|change| change.after.iter().flat_map(|after| after.entries()));
    let used: HashSet<_> = arguments.filter_map(|(_, value)| value.as_str()).collect();

    let mut reads = Vec::new();
    for (change, instance) in plan.changes.iter().zip(&script.instances).filter(|(_, it)| !it.excluded) {
        let (Handler::Data(source), Some(wanted), Some(planned)) =
            (&instance.kind.handler, &instance.wanted, &change.after)
        else {
            continue;
        };
        let results = instance.kind.schema.attributes.iter().filter(|attr| !attr.configurable);
        let results: Vec<_> = results.map(|attr| planned.attr(&attr.name)).collect();
        // One that the plan could not read at all has its own step.
        if !source.fetches_files() || results.iter().any(|result| result.is_unknown()) {
            continue;
        }
        let is_used = results.iter().filter_map(|result| result.as_str()).any(|result| used.contains(result));
        let needed = is_used || change.action == Action::Read;
        if needed || script.tape.replaying {
            let ctx = Context::new(script.world.clone(), change.object.address.clone());
            let ctx = ctx.with_standing(change.standing.clone()).applying(needed);
            reads.push(async move {
                let found = read_data(&instance.kind, &ctx, &pinned(&wanted.config, planned)).await;
                let found = found.map_err(|error| change.blame(error))?;
                if with_known(&found, planned) == found {
                    let warnings = source.warnings(&ctx, &found).into_iter();
                    return Ok(Vec::from_iter(warnings.map(|warning| change.blame(warning))));
                }
                let error = Diagnostic::error("it gives another answer here than where the plan was made");
                Err(change.blame(error).help("use the same KPROV_CACHE_DIR and files on both machines, or plan again"))
            });
        }
    }
    if reads.is_empty() {
        return Ok(Vec::new());
    }
    let all = stream::iter(reads).buffer_unordered(AT_ONCE).try_concat();
    let interrupted = || Err(Diagnostic::error("the apply was interrupted before its first step"));
    script.world.stop.run_until_cancelled(all).await.unwrap_or_else(interrupted)
}
