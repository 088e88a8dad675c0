//! Override files, which amend the blocks of a module's other files.

use crate::common::*;

pub(super) fn is_override(stem: &str) -> bool {
    stem == "override" || stem.ends_with("_override")
}

/// Where the blocks and the local values of a module are, as far as it has been read.
#[derive(Default)]
pub(super) struct Index {
    read: usize,
    blocks: HashMap<(Str, Vec<Str>, Option<Str>), usize>,
    locals: HashMap<Str, (usize, usize)>,
}

impl Index {
    fn catch_up(&mut self, module: &Body) {
        for (at, block) in module.blocks.iter().enumerate().skip(self.read) {
            self.blocks.entry((block.kind.clone(), block.labels.clone(), alias(block))).or_insert(at);
            for (inner, local) in block.body.attributes.iter().enumerate().filter(|_| &*block.kind == "locals") {
                self.locals.entry(local.name.clone()).or_insert((at, inner));
            }
        }
        self.read = module.blocks.len();
    }
}

/// Merges one override file into `module`, which holds the blocks of all the others.
pub(super) fn apply(module: &mut Body, index: &mut Index, file: Body, errors: &mut Vec<Diagnostic>) {
    module.attributes.extend(file.attributes);
    errors.extend(file.blocks.into_iter().filter_map(|block| amend(module, index, block).err()));
}

fn amend(module: &mut Body, index: &mut Index, block: Block) -> Result<(), Diagnostic> {
    index.catch_up(module);
    let missing = |what: String| {
        Diagnostic::error(format!("there is no {what} to override")).help("move it to a file that is not an override")
    };
    let kind = block.kind.clone();
    match &*kind {
        "locals" => {
            for local in block.body.attributes {
                let Some(&(at, inner)) = index.locals.get(&local.name) else {
                    return Err(missing(format!("local value `{}`", local.name)).at(&local.name_span));
                };
                module.blocks[at].body.attributes[inner] = local;
            }
        }
        "terraform" => {
            let is_backend = |inner: &Block| ["backend", "cloud"].contains(&&*inner.kind);
            if block.body.blocks.iter().any(is_backend) {
                let peers = module.blocks.iter_mut().filter(|peer| peer.kind == kind);
                peers.for_each(|peer| peer.body.blocks.retain(|inner| !is_backend(inner)));
            }
            module.blocks.push(block);
        }
        "moved" | "removed" | "import" | "check" => {
            let error = Diagnostic::error(format!("an override file cannot have `{kind}` blocks")).at(&block.span);
            return Err(error.help("move it to another file"));
        }
        _ => match index.blocks.get(&(kind.clone(), block.labels.clone(), alias(&block))) {
            Some(&base) => merge(&mut module.blocks[base].body, block.body),
            None if &*kind == "provider" && alias(&block).is_none() => module.blocks.push(block),
            None => return Err(missing(format!("{kind} `{}`", block.labels.join("."))).at(&block.span)),
        },
    }
    Ok(())
}

fn alias(block: &Block) -> Option<Str> {
    let argument = block.body.attributes.iter().find(|a| &*block.kind == "provider" && &*a.name == "alias")?;
    argument.expr.constant().ok()?.as_str().map(Str::from)
}

/// An argument replaces its namesake, and a nested block replaces all of its kind. Only `lifecycle`
/// is merged in turn.
fn merge(base: &mut Body, mut over: Body) {
    if let Some(lifecycle) = base.blocks.iter_mut().find(|block| &*block.kind == "lifecycle") {
        let amendments = over.blocks.extract_if(.., |block| &*block.kind == "lifecycle");
        amendments.for_each(|block| merge(&mut lifecycle.body, block.body));
    }
    let arguments = over.attributes.iter().map(|argument| &*argument.name);
    let replaced: HashSet<&str> = arguments.chain(over.blocks.iter().map(super::written_name)).collect();
    base.attributes.retain(|argument| !replaced.contains(&*argument.name));
    base.blocks.retain(|block| !replaced.contains(super::written_name(block)));
    base.attributes.extend(over.attributes);
    base.blocks.extend(over.blocks);
}
