//! Evaluates a block's arguments and nested blocks, now or, where a `dynamic` block must wait, during apply.

use kprov_lang::{Environment, Kind};

use super::body::{Dynamic, as_written, dynamic, fit, unset, with_blocks};
use super::evaluator::{Evaluator, Failed, Outcome, Place};
use super::reference::bound_value;
use crate::common::*;
use crate::config::written_name;

/// The error is `None` if it has been recorded already.
type Decoded<T> = Result<T, Option<Diagnostic>>;
type Bound = [(Str, Value)];

struct Decoder<'d> {
    look_up: &'d mut dyn FnMut(&Bound, &Reference) -> Decoded<Value>,
    env: &'d Arc<Environment>,
    applying: bool,
    sketching: bool,
    /// In a sketch of blocks that may never exist, only references are checked.
    skimming: bool,
}

impl Evaluator<'_> {
    /// The body must have passed [`Self::check_shape`].
    pub(super) fn decode(&mut self, place: Place, attributes: &[Attr], body: &Body, header: &Span) -> Outcome<Value> {
        let (env, sketching) = (self.run.env, self.run.sketching);
        let look_up = &mut |bound: &Bound, reference: &Reference| {
            self.lookup(Place { scope: place.scope, each: place.each, bound }, reference).map_err(|Failed| None)
        };
        let mut decoder = Decoder { look_up, env, applying: false, sketching, skimming: false };
        let decoded = decoder.body(place.bound, attributes, body, header);
        let decoded = decoded.map_err(|error| error.map_or(Failed, |error| self.fail(place.scope, error)))?;
        self.write_down(place.scope, &decoded, header).map(|()| decoded)
    }
}

impl Decoder<'_> {
    fn eval(&mut self, bound: &Bound, expr: &Expr) -> Decoded<Value> {
        let values: Decoded<Vec<_>> = expr.references().iter().map(|name| (self.look_up)(bound, name)).collect();
        let values = values?;
        Ok(if self.skimming { Value::unknown(Type::Dynamic) } else { expr.evaluate(&values, self.env)? })
    }

    fn body(&mut self, bound: &Bound, attributes: &[Attr], body: &Body, header: &Span) -> Decoded<Value> {
        let body = &*with_blocks(attributes, body)?;
        let mut pairs = Vec::with_capacity(attributes.len());
        for attr in attributes.iter().map(|attr| as_written(attr, body)) {
            let written = body.attributes.iter().find(|argument| argument.name == attr.name);
            let value = match (attr.as_block(), written) {
                (Some(_), _) => self.nested(bound, attr, &body.blocks, header)?,
                (None, Some(argument)) => {
                    fit(attr, self.eval(bound, &argument.expr)?).map_err(|error| error.at(argument.expr.span()))?
                }
                (None, None) => unset(attr),
            };
            pairs.push((attr.name.clone(), value));
        }
        Ok(Value::object(pairs))
    }

    /// The value of those `blocks` that belong to `attr`.
    fn nested(&mut self, bound: &Bound, attr: &Attr, blocks: &[Block], header: &Span) -> Decoded<Value> {
        let Some(nested @ Nested { attributes: inner, .. }) = attr.as_block() else { return Ok(unset(attr)) };
        let own = blocks.iter().filter(|block| *written_name(block) == *attr.name);
        let (mut items, mut marks, mut last) = (Vec::new(), Marks::default(), header);
        let mut keys = HashSet::new();
        let mut unique = |label: Option<Value>, span: &Span| match label.as_ref().and_then(Value::as_str).map(Str::from)
        {
            Some(key) if !keys.insert(key.clone()) => {
                let error =
                    Diagnostic::error(format!("two `{}` blocks have the label {}", attr.name, Value::from(label)));
                Err(error.at(span).help("remove or rename one"))
            }
            key => Ok(key),
        };
        for block in own.clone() {
            last = &block.span;
            if &*block.kind != "dynamic" {
                let key = unique(block.labels.first().cloned().map(Value::from), &block.span)?;
                items.push((key, self.body(bound, inner, &block.body, &block.span)?));
                continue;
            }
            let Dynamic { for_each, iterator, labels, content } = dynamic(block, nested)?;
            let collection = self.eval(bound, for_each)?;
            let collection = if self.applying { collection.resolve()? } else { collection };
            marks.absorb(collection.marks());
            if self.sketching {
                let any = Value::object(["key", "value"].map(|name| (name, Value::unknown(Type::Dynamic))));
                let skimming = std::mem::replace(&mut self.skimming, true);
                let bound = [bound, &[(iterator, any)]].concat();
                labels.map(|labels| self.eval(&bound, labels)).transpose()?;
                self.body(&bound, inner, &content.body, &block.span)?;
                self.skimming = skimming;
                continue;
            }
            if collection.is_unknown() && !self.applying {
                return Ok(self.postpone(bound, attr, own.cloned().collect(), header.clone())?.marked(&marks));
            }
            for (key, value) in elements(&collection).map_err(|error| error.at(for_each.span()))? {
                let size = budget::COLLECTION + inner.len() * budget::VALUE;
                budget::hold(size).map_err(|error| error.at(&block.span))?;
                let element = Value::object([("key", key), ("value", value.clone())]).marked(collection.marks());
                let (outer, bound) = (bound, [bound, &[(iterator.clone(), element)]].concat());
                let label = labels.map(|labels| self.label(&bound, labels)).transpose()?;
                label.iter().for_each(|label| marks.absorb(label.marks()));
                if label.as_ref().is_some_and(Value::is_unknown) {
                    return Ok(self.postpone(outer, attr, own.cloned().collect(), header.clone())?.marked(&marks));
                }
                items.push((unique(label, &block.span)?, self.body(&bound, inner, &content.body, &block.span)?));
            }
        }
        if self.sketching && own.clone().any(|block| &*block.kind == "dynamic") {
            return Ok(Value::unknown(attr.ty.clone()));
        }
        check_number(attr, nested, items.len()).map_err(|error| error.at(last))?;
        let value = if items.is_empty() { unset(attr) } else { nested.gather(items) };
        Ok(value.marked(&marks))
    }

    /// The one string in a `dynamic` block's `labels`.
    fn label(&mut self, bound: &Bound, labels: &Expr) -> Decoded<Value> {
        let list = self.eval(bound, labels)?;
        let list = if self.applying { list.resolve()? } else { list };
        match list.convert(&Type::list(Type::String)).as_ref().map(Value::items) {
            Ok([label]) if !label.is_null() => Ok(label.clone().marked(list.marks())),
            Ok(_) if list.is_unknown() => Ok(list),
            _ => {
                let error = Diagnostic::error("`labels` must be a list of one string").at(labels.span());
                Err(Some(error.help("write it like `labels = [\"a\"]`")))
            }
        }
    }

    /// An unknown that becomes the blocks once everything that they refer to is known.
    fn postpone(&mut self, bound: &Bound, attr: &Attr, blocks: Vec<Block>, header: Span) -> Decoded<Value> {
        let mut free = Vec::new();
        blocks.iter().try_for_each(|block| free_references(attr, block, &[], &mut free))?;
        let operands = free.iter().map(|reference| (self.look_up)(bound, reference)).collect::<Decoded<_>>()?;
        let (ty, attr, env) = (attr.ty.clone(), attr.clone(), self.env.clone());
        Ok(Value::once_known(operands, ty, move |values| {
            let known: HashMap<_, _> =
                free.iter().map(|name| (name.names.clone(), name.then.clone())).zip(values).collect();
            let look_up = &mut |bound: &Bound, name: &Reference| -> Decoded<Value> {
                match bound_value(bound, name) {
                    Some(value) => Ok(value.map_err(|error| error.at(&name.span))?),
                    None => Ok(known[&(name.names.clone(), name.then.clone())].clone()),
                }
            };
            let mut decoder = Decoder { look_up, env: &env, applying: true, sketching: false, skimming: false };
            let decoded = decoder.nested(&[], &attr, &blocks, &header);
            decoded.map_err(|error| error.expect("nothing is recorded during apply"))
        }))
    }
}

/// Adds the references in one of `attr`'s blocks, apart from those to `iterators` and to its own.
fn free_references(attr: &Attr, block: &Block, iterators: &[Str], free: &mut Vec<Reference>) -> Decoded<()> {
    let mut add = |expr: &Expr, iterators: &[Str]| {
        free.extend(expr.references().iter().filter(|reference| !iterators.contains(&reference.names[0])).cloned());
    };
    let Some(nested @ Nested { attributes: inner, .. }) = attr.as_block() else { return Ok(()) };
    let (mut body, mut iterators) = (&block.body, iterators.to_vec());
    if &*block.kind == "dynamic" {
        let parts = dynamic(block, nested)?;
        add(parts.for_each, &iterators);
        iterators.push(parts.iterator);
        parts.labels.into_iter().for_each(|labels| add(labels, &iterators));
        body = &parts.content.body;
    }
    let body = with_blocks(inner, body)?;
    body.attributes.iter().for_each(|argument| add(&argument.expr, &iterators));
    for attr in inner.iter().map(|attr| as_written(attr, &body)) {
        let mut own = body.blocks.iter().filter(|block| *written_name(block) == *attr.name);
        own.try_for_each(|block| free_references(attr, block, &iterators, free))?;
    }
    Ok(())
}

/// The keys and values that a `dynamic` block goes through.
fn elements(collection: &Value) -> Result<Vec<(Value, &Value)>, Diagnostic> {
    match collection.kind() {
        Kind::Set(_) => Ok(collection.items().iter().map(|item| (item.clone(), item)).collect()),
        Kind::List(_) | Kind::Tuple(_) => Ok((0..).map(|index: i64| index.into()).zip(collection.items()).collect()),
        Kind::Map(_) | Kind::Object(_) => {
            Ok(collection.entries().iter().map(|(key, value)| (key.clone().into(), value)).collect())
        }
        _ => Err(Diagnostic::error("the `for_each` of a `dynamic` block must be a collection")
            .help("use `[]` for no blocks")),
    }
}

fn check_number(attr: &Attr, Nested { min, max, .. }: &Nested, number: usize) -> Result<(), Diagnostic> {
    let name = &attr.name;
    if number < *min {
        return Err(Diagnostic::error(format!("at least {min} `{name}` block(s) are needed"))
            .help(format!("add `{name} {{ … }}`. {}", attr.doc)));
    }
    if number > *max {
        return Err(Diagnostic::error(format!("at most {max} `{name}` block(s) are allowed"))
            .help("remove or merge the others"));
    }
    Ok(())
}
