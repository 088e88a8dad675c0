//! The configuration and its variables as `terraform show -json` has them, for policy tools.

use kprov_contract::secrecy::{is_secret_name, secret_forms};
use kprov_lang::{SENSITIVE, quote};
use serde_json::{Map, Value as Json, json};

use crate::Plan;
use crate::catalog::Catalog;
use crate::common::*;
use crate::config::{Call, Dependence, Module, ProviderName, Repeat, ResourceBlock, Target};

pub struct Description {
    pub configuration: Json,
    pub variables: Json,
}

struct Describer<'a> {
    root: &'a Module,
    plan: &'a Plan,
    catalog: Catalog<'a>,
    /// `None` if secrets are to be shown. Otherwise, each text that the plan treats as one.
    secrets: Option<HashSet<String>>,
    providers: Map<String, Json>,
}

pub(crate) fn describe(root: &Module, plan: &Plan, catalog: Catalog, reveal: bool) -> Description {
    let objects = plan.changes.iter().flat_map(|change| change.before.iter().chain(&change.after));
    let arguments = plan.inner.instances.iter().filter_map(|instance| Some(&instance.wanted.as_ref()?.config));
    let settings = plan.inner.clients.iter().filter_map(|client| Some(&client.config.get()?.0));
    let secrets = (!reveal).then(|| objects.chain(arguments).chain(settings).flat_map(secret_forms).collect());
    let mut describer = Describer { root, plan, catalog, secrets, providers: Map::new() };

    let given = crate::evaluate::read_inputs(root, &plan.options().inputs, &mut Vec::new());
    let variables = root.variables.iter().filter(|(_, variable)| !variable.ephemeral).filter_map(|(name, variable)| {
        let value = given.get(name).and_then(|given| given.as_ref().ok()).map(|given| &given.value);
        let value = value.or(variable.default.as_ref())?;
        Some((&**name, json!({ "value": describer.shown(name, value, variable.sensitive) })))
    });
    let variables = variables.collect();
    let root_module = describer.module(&ModulePath::default(), root);
    Description {
        configuration: json!({ "provider_config": describer.providers, "root_module": root_module }),
        variables,
    }
}

/// An object of the entries that have something in them.
fn sparse<const N: usize>(entries: [(&str, Json); N]) -> Json {
    let is_empty = |json: &Json| {
        json.is_null() || json.as_array().is_some_and(Vec::is_empty) || json.as_object().is_some_and(Map::is_empty)
    };
    entries
        .into_iter()
        .filter(|(name, json)| ["constant_value", "default", "expression", "module"].contains(name) || !is_empty(json))
        .collect()
}

fn depends_on(all: &[Dependence]) -> Json {
    let name = |dependence: &Dependence| match &dependence.on {
        Target::Resource(name) => name.to_string(),
        Target::Module(name) => format!("module.{name}"),
        Target::Value(reference) => reference.names.join("."),
    };
    all.iter().map(name).collect()
}

/// Each reference in full, and then ever shorter, down to what it names.
fn references(expr: &Expr) -> Vec<String> {
    let mut all = Vec::new();
    for (reference, steps) in expr.traversals() {
        let mut forms = vec![reference.names.join(".")];
        for (is_index, step) in steps {
            let step = match step {
                Step::Key(key) if is_index => format!("[{}]", quote(&key)),
                Step::Key(key) => format!(".{key}"),
                Step::Index(index) => format!("[{index}]"),
            };
            forms.push(format!("{}{step}", forms[forms.len() - 1]));
        }
        all.extend(forms.into_iter().rev());
    }
    all
}

impl Describer<'_> {
    fn shown(&self, name: &str, value: &Value, is_secret: bool) -> Json {
        let Some(secrets) = &self.secrets else { return value.to_json() };
        let hides = |text: &str| {
            let is_known = secrets.contains(text.trim()) || self.plan.shown(text.into()) != text;
            is_known || is_secret_name(name) || kprov_lang::holds_private_key(text) || crate::calls::has_login(text)
        };
        match value {
            _ if value.is_null() => Json::Null,
            _ if is_secret || value.marks().sensitive || value.as_str().is_some_and(hides) => SENSITIVE.into(),
            _ if value.has_items() => value.items().iter().map(|item| self.shown(name, item, false)).collect(),
            _ if value.has_entries() => {
                value.entries().iter().map(|(key, it)| (&**key, self.shown(key, it, false))).collect()
            }
            _ => value.to_json(),
        }
    }

    fn expression(&self, name: &str, expr: &Expr, is_secret: bool) -> Json {
        match expr.calls().is_empty().then(|| expr.constant()) {
            Some(Ok(value)) => json!({ "constant_value": self.shown(name, &value, is_secret) }),
            _ => sparse([("references", json!(references(expr)))]),
        }
    }

    /// As in Terraform, `dynamic` blocks are left out.
    fn expressions(&self, attributes: &[Attr], body: &Body) -> Json {
        let Ok(body) = crate::evaluate::with_blocks(attributes, body) else { return Json::Null };
        let find = |name: &str| attributes.iter().find(|attr| *attr.name == *name);
        let mut all = json!({});
        for Attribute { name, expr, .. } in &body.attributes {
            let hides = |attr: &Attr| attr.sensitive || attr.write_only;
            let is_secret =
                find(name).is_some_and(|attr| hides(attr) || attr.nested.iter().any(|nested| nested.has(hides)));
            all[&**name] = self.expression(name, expr, is_secret);
        }
        for block in body.blocks.iter().filter(|block| &*block.kind != "dynamic") {
            let nested = find(&block.kind).and_then(|attr| attr.block_form.as_deref().unwrap_or(attr).as_block());
            let inner = self.expressions(nested.map_or(&[], |nested| &nested.attributes), &block.body);
            match (nested.map(|nested| nested.nesting), block.labels.first(), &mut all[&*block.kind]) {
                (Some(Nesting::Single | Nesting::Group), _, slot) => *slot = inner,
                (Some(Nesting::Map), Some(label), slot @ (Json::Null | Json::Object(_))) => slot[&**label] = inner,
                (.., Json::Array(earlier)) => earlier.push(inner),
                (.., slot) => *slot = json!([inner]),
            }
        }
        all
    }

    fn repeat(&self, repeat: &Repeat) -> (&'static str, Json) {
        match repeat {
            Repeat::Once => ("", Json::Null),
            Repeat::Enabled(expr) => ("enabled_expression", self.expression("", expr, false)),
            Repeat::Count(expr) => ("count_expression", self.expression("", expr, false)),
            Repeat::ForEach(expr) => ("for_each_expression", self.expression("", expr, false)),
        }
    }

    /// Lists a provider configuration, and gives its key as Terraform spells it: `module.net:aws.west`.
    fn provider(&mut self, key: &str) -> String {
        let (mut path, mut rest) = (ModulePath::default(), key);
        while let Some((call, inner)) = rest.strip_prefix("module.").and_then(|rest| rest.split_once('.')) {
            (path, rest) = (path.child(call.into(), InstanceKey::None), inner);
        }
        let (name, address) = (ProviderName::parse(rest), path.address());
        let spelt = if address.is_empty() { rest.to_owned() } else { format!("{address}:{rest}") };
        if !self.providers.contains_key(&spelt) {
            let block = self.root.modules_along(&path).last().and_then(|module| module.providers.get(&name));
            let reader = block.and_then(|_| self.catalog.reader_of(self.root, &path, &name).ok());
            let source = self
                .root
                .route(&path, name.clone())
                .source()
                .ok()
                .filter(|_| self.catalog.is_plugins(self.root, &key.into()));
            let constraints =
                source.as_ref().and_then(|source| self.root.constraints_on(source).ok()).filter(|it| !it.is_empty());
            let json = sparse([
                ("name", json!(name.name)),
                ("full_name", json!(source.map_or(name.name.to_string(), |source| source.to_string()))),
                ("alias", json!(name.alias)),
                ("version_constraint", json!(constraints.map(|it| it.to_string()))),
                ("module_address", json!((!address.is_empty()).then_some(address))),
                (
                    "expressions",
                    json!(
                        block
                            .zip(reader)
                            .map(|(block, reader)| self.expressions(&reader.settings_schema(), &block.body))
                    ),
                ),
            ]);
            self.providers.insert(spelt.clone(), json);
        }
        spelt
    }

    fn resource(&mut self, path: &ModulePath, block: &ResourceBlock) -> Option<Json> {
        let (kind, name) = (self.catalog.of_block(self.root, path, block).ok()?, &block.name);
        let provisioners = block.provisioners.iter().map(|one| {
            let attributes = self.catalog.provisioner(&one.name).map(|it| it.schema().attributes).unwrap_or_default();
            json!({ "type": one.name, "expressions": self.expressions(&attributes, &one.body) })
        });
        Some(sparse([
            ("provisioners", provisioners.collect()),
            ("address", json!(name.to_string())),
            (
                "mode",
                json!(if name.ephemeral {
                    "ephemeral"
                } else if name.data {
                    "data"
                } else {
                    "managed"
                }),
            ),
            ("type", json!(name.kind)),
            ("name", json!(name.name)),
            ("provider_config_key", json!(self.provider(&kind.client.key))),
            ("expressions", self.expressions(&kind.schema.attributes, &block.body)),
            ("schema_version", json!(kind.schema.version)),
            ("depends_on", depends_on(&block.depends_on)),
            self.repeat(&block.repeat),
        ]))
    }

    fn call(&mut self, path: &ModulePath, call: &Call) -> Json {
        let is_secret = |name: &Str| call.module.variables.get(name).is_some_and(|variable| variable.sensitive);
        let arguments =
            call.arguments.iter().map(|(name, it)| (&**name, self.expression(name, &it.expr, is_secret(name))));
        let source = crate::ModuleSource::parse(&call.source.0, Default::default()).ok().flatten();
        let hidden = source.filter(|_| self.secrets.is_some() && crate::calls::has_login(&call.source.0));
        let source = match hidden {
            Some((crate::ModuleSource::Git(git), _)) => {
                call.source.0.replacen(git.credentials().unwrap_or_default(), "", 1)
            }
            Some((source, _)) => source.to_string(),
            None => call.source.0.to_string(),
        };
        sparse([
            ("source", json!(source)),
            ("expressions", arguments.collect()),
            ("version_constraint", json!(call.version.as_ref().and_then(|it| Some(it.constant().ok()?.to_json())))),
            ("depends_on", depends_on(&call.depends_on)),
            self.repeat(&call.repeat),
            ("module", self.module(path, &call.module)),
        ])
    }

    fn module(&mut self, path: &ModulePath, module: &Module) -> Json {
        for name in module.providers.keys() {
            self.provider(&format!("{path}{name}"));
        }
        let flag = |is_set: bool| json!(is_set.then_some(true));
        let outputs = module.outputs.iter().map(|(name, output)| {
            let json = sparse([
                ("expression", self.expression(name, &output.value, output.sensitive)),
                ("description", json!(output.description)),
                ("sensitive", flag(output.sensitive)),
                ("ephemeral", flag(output.ephemeral)),
                ("depends_on", depends_on(&output.depends_on)),
            ]);
            (&**name, json)
        });
        let variables = module.variables.iter().map(|(name, variable)| {
            let default = variable.default.as_ref().map(|default| self.shown(name, default, variable.sensitive));
            let json = sparse([
                default.map_or(("required", flag(true)), |default| ("default", default)),
                ("type", json!(variable.ty.as_ref().map(Type::to_notation))),
                ("description", json!(variable.description)),
                ("sensitive", flag(variable.sensitive)),
                ("ephemeral", flag(variable.ephemeral)),
            ]);
            (&**name, json)
        });
        sparse([
            ("outputs", outputs.collect()),
            ("variables", variables.collect()),
            ("resources", module.resources.values().filter_map(|block| self.resource(path, block)).collect()),
            (
                "module_calls",
                module
                    .calls
                    .iter()
                    .map(|(name, call)| (&**name, self.call(&path.child(name.clone(), InstanceKey::None), call)))
                    .collect(),
            ),
        ])
    }
}
