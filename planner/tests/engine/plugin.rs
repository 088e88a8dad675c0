//! A provider such as a plugin would be: its schemas are made at run time, and it keeps no world but a log.

use std::sync::{Arc, Mutex, MutexGuard};

use anyhow::{Result, anyhow, ensure};
use async_trait::async_trait;
use kprov_contract::dynamic::{Former, Incomplete, Inquiry, Reply, Resource};
use kprov_contract::plugin::{self, Build};
use kprov_contract::{Attr, Context, Nesting, Observed, Offers, Provider, Registry, Schema};
use kprov_lang::{Diagnostic, ProvidedFunction, Step, Str, Type, Value};
use kprov_state::Private;

type Rewrite = fn(&Value) -> Value;

#[derive(Default)]
pub struct Script {
    /// The instances and schemas that were made.
    pub loaded: Vec<String>,
    /// Each call, with the private data that it was given.
    pub calls: Vec<String>,
    pub version: u64,
    /// Its answers are those of Terraform's first SDK.
    pub is_loose: bool,
    /// The calls that fail, and whether those that change something then say what they left.
    pub failing: Vec<&'static str>,
    pub tells: bool,
    /// Rewrites the answer of the named call.
    pub cheat: Option<(&'static str, Rewrite)>,
    made: usize,
}

#[derive(Clone, Default)]
pub struct Plugin(Arc<Mutex<Script>>);

impl Plugin {
    pub fn script(&self) -> MutexGuard<'_, Script> {
        self.0.lock().unwrap()
    }

    /// The calls since the last look.
    pub fn calls(&self) -> String {
        std::mem::take(&mut self.script().calls).join(" ")
    }

    pub fn register(&self, registry: &mut Registry) {
        let plugin = self.clone();
        registry.plugins = Some(Arc::new(move |_, _| Ok(Arc::new(plugin.clone()))));
    }

    /// Leaves the call's name as the private data.
    fn call(&self, name: &'static str, ctx: &Context, value: &Value) -> Result<Value> {
        let mut script = self.script();
        script.calls.push(format!("{name}({})", String::from_utf8_lossy(ctx.private().bytes())));
        ctx.keep_private(Private::new(name.as_bytes()));
        let value = if ["create", "update"].contains(&name) { fill(value, &mut script.made) } else { value.clone() };
        if script.failing.contains(&name) {
            let error = anyhow!("{name} broke at {}", value.attr("token").as_str().unwrap_or("once"));
            return Err(if script.tells { error.context(Incomplete(value.with("size", 0))) } else { error });
        }
        Ok(script.cheat.filter(|(call, _)| *call == name).map_or(value.clone(), |(_, cheat)| cheat(&value)))
    }
}

fn fill(value: &Value, made: &mut usize) -> Value {
    if !value.is_unknown() {
        return value.map_children(|_, child| fill(child, made));
    }
    *made += 1;
    (value.ty() == Type::String).then(|| format!("made-{made}")).into()
}

impl plugin::Plugin for Plugin {
    fn build(&self) -> Build {
        Build { version: "1.0.0".into(), platform: plugin::platform(), hash: String::new() }
    }

    fn provider(self: Arc<Self>) -> Arc<dyn Provider> {
        self.script().loaded.push("ext".into());
        self
    }

    fn function(self: Arc<Self>, _: &str) -> Result<Arc<dyn ProvidedFunction>, Diagnostic> {
        Err(Diagnostic::error("it has no functions"))
    }

    fn close(&self) {}
}

impl Provider for Plugin {
    fn offers(self: Arc<Self>) -> Offers {
        let kinds = ["box", "nest"].map(|kind| Str::from(format!("ext_{kind}")));
        let resources = kinds.map(|name| (name.clone(), Arc::new(Kind((*self).clone(), name)) as _));
        Offers { resources: resources.into(), ..Offers::default() }
    }

    fn config_schema(&self) -> Option<Schema> {
        Some(Schema::new("ext", "", [Attr::optional("url", Type::String, "")]))
    }
}

struct Kind(Plugin, Str);

/// Blocks named after each nesting, and arguments named `single_arg` and so on, all of the same objects.
fn nestings() -> Vec<Attr> {
    let inner = || {
        vec![
            Attr::required("name", Type::String, ""),
            Attr::optional("zone", Type::String, "").force_new(),
            Attr::optional("mode", Type::String, "").one_of(&["a", "b"].map(String::from)).or_computed(),
            Attr::optional("secret", Type::String, "").sensitive(),
            Attr::computed("id", Type::String, ""),
        ]
    };
    let name = |nesting| format!("{nesting:?}").to_lowercase();
    let all = [Nesting::Single, Nesting::List, Nesting::Set, Nesting::Map];
    let blocks = all.into_iter().chain([Nesting::Group]).map(|it| Attr::block(name(it), it, "", inner()));
    let arguments = all.map(|it| Attr::objects(format!("{}_arg", name(it)), it, "", inner()));
    let others = [
        Attr::block("loose", Nesting::List, "", vec![Attr::optional("any", Type::Dynamic, "")]),
        Attr::objects("chosen", Nesting::Single, "", inner()).or_computed(),
    ];
    blocks.chain(arguments).chain(others).collect()
}

/// The object, with an unknown for each computed attribute that has no value yet.
fn undecided(attributes: &[Attr], object: &Value) -> Value {
    let decide = |attr: &Attr| match (object.attr(&attr.name), &attr.nested) {
        (value, _) if attr.computed && value.is_null() && object.attr("id").is_null() => {
            Value::unknown(attr.ty.plain())
        }
        (value, Some(nested)) => {
            nested.try_map(value, |_, inner| Ok::<_, ()>(undecided(&nested.attributes, inner))).unwrap()
        }
        (value, None) => value.clone(),
    };
    Value::object(attributes.iter().map(|attr| (attr.name.clone(), decide(attr))))
}

impl Kind {
    fn attributes(&self) -> Vec<Attr> {
        let script = self.0.script();
        let mut attributes = vec![
            Attr::computed("id", Type::String, ""),
            Attr::computed("token", Type::String, "").sensitive(),
            Attr::required("name", Type::String, format!("What the {} is called.", self.1)),
            Attr::optional("size", if script.version == 0 { Type::Number } else { Type::list(Type::Number) }, ""),
        ];
        attributes.extend(nestings().into_iter().filter(|_| &*self.1 == "ext_nest"));
        attributes
    }
}

#[async_trait]
impl Resource for Kind {
    fn schema(&self) -> Schema {
        let (attributes, mut script) = (self.attributes(), self.0.script());
        script.loaded.push(self.1.to_string());
        Schema { version: script.version, ..Schema::new(self.1.clone(), "", attributes) }
    }

    fn asks(&self) -> bool {
        true
    }

    async fn ask(&self, ctx: &Context, inquiry: Inquiry<'_>) -> Result<Reply> {
        tokio::task::yield_now().await;
        let planned = undecided(&self.attributes(), inquiry.proposed);
        let (planned, replace) = (self.0.call("ask", ctx, &planned)?, vec![vec![Step::Key("name".into())]]);
        Ok(Reply { planned, replace, is_loose: self.0.script().is_loose })
    }

    async fn upgrade(&self, ctx: &Context, version: u64, stored: &Value) -> Result<Value> {
        ensure!(version == 0, "there is no such version");
        self.0.call("upgrade", ctx, &stored.with("size", Value::tuple([stored.attr("size").clone()])))
    }

    async fn convert(&self, ctx: &Context, former: Former<'_>) -> Result<Value> {
        ensure!(former.kind == "ext_nest", "only a nest becomes a box");
        self.0.call(
            "convert",
            ctx,
            &Value::object(["id", "name", "token"].map(|it| (it, former.stored.attr(it).clone()))),
        )
    }

    async fn read(&self, ctx: &Context, prior: &Value) -> Result<Observed> {
        self.0.call("read", ctx, prior).map(Observed::Present)
    }

    async fn create(&self, ctx: &Context, planned: &Value) -> Result<Value> {
        self.0.call("create", ctx, planned)
    }

    async fn update(&self, ctx: &Context, _: &Value, planned: &Value) -> Result<Value> {
        self.0.call("update", ctx, planned)
    }

    async fn delete(&self, ctx: &Context, prior: &Value) -> Result<()> {
        self.0.call("delete", ctx, prior).map(drop)
    }

    async fn recover(&self, ctx: &Context, planned: &Value) -> Result<Option<Value>> {
        self.0.call("recover", ctx, planned).map(Some)
    }

    async fn import(&self, ctx: &Context, id: &str) -> Result<Value> {
        self.0.call("import", ctx, &Value::object([("name", id.into()), ("id", id.into())]))
    }
}
