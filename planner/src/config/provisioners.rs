//! `provisioner` and `connection` blocks.

use super::ProvisionerBlock;
use super::reader::Reader;
use crate::common::*;

pub(super) fn provisioners(reader: &mut Reader) -> Result<Vec<ProvisionerBlock>, Diagnostic> {
    let shared = reader.block("connection", 0)?;
    reader.blocks("provisioner", 1)?.into_iter().map(|block| provisioner(block, shared.as_ref())).collect()
}

fn provisioner(block: Block, shared: Option<&Block>) -> Result<ProvisionerBlock, Diagnostic> {
    let (name, span) = (block.labels[0].clone(), block.span.clone());
    let mut reader = Reader::new(block);
    let on_destroy = reader.keyword("when", &["create", "destroy"])? == "destroy";
    let may_fail = reader.keyword("on_failure", &["fail", "continue"])? == "continue";
    let mut connection = reader.block("connection", 0)?;
    if let Some(shared) = shared.filter(|_| &*name != "local-exec") {
        let own = &mut connection.get_or_insert_with(|| shared.clone()).body.attributes;
        let mut inherited = shared.body.attributes.clone();
        inherited.retain(|argument| !own.iter().any(|mine| mine.name == argument.name));
        own.extend(inherited);
    }
    let body = reader.rest();
    if on_destroy {
        let connections = connection.iter().map(|block| &block.body);
        let mut references =
            connections.chain([&body]).flat_map(|body| &body.attributes).flat_map(|a| a.expr.references());
        let own = |names: &[Str]| {
            ["self", "count", "path", "terraform"].contains(&&*names[0]) || names.join(".") == "each.key"
        };
        if let Some(other) = references.find(|reference| !own(&reference.names)) {
            let problem = "a provisioner that runs on destroy may use only `self`, `count.index` and `each.key`";
            let help = "keep the value in an attribute of this resource, and read it through `self`";
            return Err(Diagnostic::error(problem).at(&other.span).help(help));
        }
    }
    Ok(ProvisionerBlock { name, span, body, connection, on_destroy, may_fail })
}
