//! A provider whose world is a map. It notes every call that a real cloud would have refused.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};

use anyhow::{Result, bail};
use async_trait::async_trait;
use kprov_contract::code::UNKNOWN_AT_PLAN;
use kprov_contract::dynamic::{DataSource, Draft, Provisioner, Resource};
use kprov_contract::{
    Attr, Context, Disruption, Fact, Harm, Need, Observed, Offers, Precedence, Provider, Provision, Role, Schema,
};
use kprov_lang::{Diagnostic, Type, Value};
use kprov_planner::Change;

#[derive(Default)]
pub struct World {
    /// Each object and the idempotency key that made it, by ID.
    pub objects: BTreeMap<String, (Value, String)>,
    /// `+name`, `~name`, `-name` and, for a preparation, `<name`, in the order of the calls.
    pub log: Vec<String>,
    pub violations: Vec<String>,
    /// Entries of the log that fail instead.
    pub refusing: BTreeSet<String>,
    pub failing: BTreeSet<String>,
    pub unreachable: BTreeSet<String>,
    /// With this, one call in six fails, before or after it takes effect.
    pub faults: Option<fastrand::Rng>,
    made: usize,
}

#[derive(Clone, Default)]
pub struct Cloud(pub Arc<Mutex<World>>);

fn text<'a>(value: &'a Value, name: &str) -> &'a str {
    value.attr(name).as_str().unwrap_or_default()
}

fn ids<'a>(value: &'a Value, name: &str) -> impl Iterator<Item = &'a str> {
    value.attr(name).items().iter().filter_map(Value::as_str)
}

impl World {
    pub fn names(&self) -> Vec<String> {
        let mut names: Vec<_> = self.objects.values().map(|(value, _)| text(value, "name").to_owned()).collect();
        names.sort();
        names
    }

    pub fn find(&self, name: &str) -> &Value {
        self.objects.values().map(|(value, _)| value).find(|value| text(value, "name") == name).expect("it exists")
    }

    pub fn vanish(&mut self, name: &str) {
        let id = text(self.find(name), "id").to_owned();
        self.destroy(&id);
    }

    fn destroy(&mut self, id: &str) {
        self.objects.retain(|key, (value, _)| key != id && text(value, "machine") != id);
    }

    fn call<T>(&mut self, sign: char, value: &Value, effect: impl FnOnce(&mut World) -> T) -> Result<T> {
        let entry = format!("{sign}{}", text(value, "name"));
        let fault = self.faults.as_mut().map_or(u8::MAX, |random| random.u8(..12));
        if fault == 0 || self.refusing.contains(&entry) {
            bail!("refused {entry} with {}", text(value, "value"));
        }
        let missing = ids(value, "uses").chain(ids(value, "pins")).find(|id| !self.objects.contains_key(*id));
        if let Some(missing) = missing.filter(|_| sign != '-') {
            self.violations.push(format!("{entry} refers to {missing}, which doesn't exist"));
        }
        self.log.push(entry);
        let result = effect(self);
        if fault == 1 {
            bail!("the reply was lost");
        }
        Ok(result)
    }
}

struct Thing(Cloud, &'static str, Role);

#[async_trait]
impl Resource for Thing {
    fn schema(&self) -> Schema {
        let list = |name| Attr::optional(name, Type::list(Type::String), "");
        let attributes = [
            Attr::computed("id", Type::String, ""),
            Attr::required("name", Type::String, ""),
            Attr::optional("value", Type::String, ""),
            Attr::optional("shape", Type::String, "").force_new(),
            Attr::optional("machine", Type::String, "").refers_to("machine").containing(),
            Attr::optional("tags", Type::map(Type::String), ""),
            Attr::blocks("disk", 0, 3, "", vec![Attr::required("size", Type::Number, "")]),
            Attr::optional("judges", Type::String, ""),
            list("pins").force_new(),
        ];
        let flags = ["restarts", "reboots", "drains"].map(|name| Attr::optional(name, Type::Bool, "").default(false));
        let lists = ["uses", "owns", "provides", "needs", "watches", "ends", "trails"].map(list);
        Schema::new(self.1, "", attributes.into_iter().chain(flags).chain(lists)).role(self.2)
    }

    fn plan(&self, draft: &mut Draft) -> Result<(), Diagnostic> {
        let planned = &draft.planned.clone();
        let facts = |name| match planned.attr(name).is_wholly_known() {
            true => Ok(ids(planned, name).map(Fact::parse)),
            false => Err(UNKNOWN_AT_PLAN.finding(format!("`{name}` must be known at plan time"))),
        };
        facts("owns")?.for_each(|fact| draft.provides(Provision::exclusive(fact)));
        facts("provides")?.for_each(|fact| draft.provides(Provision::shared(fact)));
        facts("needs")?.for_each(|fact| draft.needs(Need::any(fact)));
        facts("watches")?.for_each(|fact| draft.needs(Need::all(fact).watched()));
        facts("ends")?.for_each(|fact| draft.ends(fact));
        let (name, is) = (text(planned, "name"), |flag| planned.attr(flag).as_bool() == Some(true));
        if is("drains") {
            draft.before_downtime(Disruption::new(Harm::Drain, format!("drains {name}")));
        }
        if draft.prior.is_some() && is("reboots") {
            draft.disrupts(Disruption::new(Harm::MachineDown, format!("reboots {name}")));
        }
        if let Some(cluster) = planned.attr("judges").as_str() {
            draft.follows_rollout(cluster);
        }
        if draft.prior.is_some() && is("restarts") {
            draft.disrupts(Disruption::new(Harm::ServiceRestart, format!("restarts {name}")).interrupting(name));
        }
        Ok(())
    }

    async fn prepare(&self, _: &Context, prior: &Value) -> Result<()> {
        self.0.0.lock().unwrap().call('<', prior, |_| ())
    }

    async fn read(&self, _: &Context, prior: &Value) -> Result<Observed> {
        let world = self.0.0.lock().unwrap();
        if world.unreachable.contains(text(prior, "name")) {
            bail!("no route");
        }
        Ok(match world.objects.get(text(prior, "id")) {
            Some((value, _)) if world.failing.contains(text(value, "name")) => {
                Observed::Failing(value.clone(), "sick".into())
            }
            Some((value, _)) => Observed::Present(value.clone()),
            None => Observed::Gone,
        })
    }

    async fn create(&self, ctx: &Context, planned: &Value) -> Result<Value> {
        self.0.0.lock().unwrap().call('+', planned, |world| {
            world.made += 1;
            world.failing.remove(text(planned, "name"));
            let id = format!("{}-{}", text(planned, "name"), world.made);
            let made = planned.with("id", id.as_str());
            world.objects.insert(id, (made.clone(), ctx.key().into()));
            made
        })
    }

    async fn update(&self, _: &Context, _: &Value, planned: &Value) -> Result<Value> {
        self.0.0.lock().unwrap().call('~', planned, |world| {
            world.failing.remove(text(planned, "name"));
            world.objects.entry(text(planned, "id").into()).and_modify(|(value, _)| *value = planned.clone());
            planned.clone()
        })
    }

    async fn delete(&self, _: &Context, prior: &Value) -> Result<()> {
        self.0.0.lock().unwrap().call('-', prior, |world| {
            let id = text(prior, "id");
            world.destroy(id);
            let holders = world.objects.iter().filter(|(_, (value, _))| ids(value, "pins").any(|pinned| pinned == id));
            let violations: Vec<_> =
                holders.map(|(holder, _)| format!("{id} was deleted while {holder} pinned it")).collect();
            world.violations.extend(violations);
        })
    }

    async fn recover(&self, ctx: &Context, _: &Value) -> Result<Option<Value>> {
        Ok(self.0.0.lock().unwrap().objects.values().find(|(_, key)| key == ctx.key()).map(|(value, _)| value.clone()))
    }

    async fn import(&self, _: &Context, id: &str) -> Result<Value> {
        Ok(Value::object([("id", id.into())]))
    }
}

#[async_trait]
impl DataSource for Cloud {
    fn schema(&self) -> Schema {
        let found = ["id", "value"].map(|name| Attr::computed(name, Type::String, ""));
        Schema::new("lookup", "", [Attr::required("name", Type::String, "")].into_iter().chain(found))
    }

    async fn read(&self, _: &Context, config: &Value) -> Result<Value> {
        let world = self.0.lock().unwrap();
        match world.objects.iter().find(|(_, (value, _))| value.attr("name") == config.attr("name")) {
            Some((id, (found, _))) => Ok(config.with("id", id.as_str()).with("value", found.attr("value").clone())),
            None => bail!("no such thing"),
        }
    }
}

#[async_trait]
impl Provisioner for Cloud {
    fn schema(&self) -> Schema {
        Schema::new("say", "", [Attr::required("name", Type::String, "")])
    }

    async fn run(&self, _: &Context, config: &Value, _: &Value) -> Result<()> {
        self.0.lock().unwrap().call('!', config, |_| ())
    }
}

impl Provider for Cloud {
    fn offers(self: Arc<Self>) -> Offers {
        let kinds = [
            ("thing", Role::Plain),
            ("machine", Role::Container),
            ("link", Role::Connection),
            ("gate", Role::Gate { rank: 0 }),
        ];
        let resources = kinds.map(|(name, role)| (name.into(), Arc::new(Thing((*self).clone(), name, role)) as _));
        Offers { ephemerals: Vec::new(), resources: resources.into(), data_sources: vec![("lookup".into(), self)] }
    }

    /// A thing's step follows those of the things that its `trails` names.
    fn arrange(&self, changes: &[Change]) -> Vec<Precedence> {
        let planned = || changes.iter().enumerate().filter(|(_, change)| change.puts());
        let planned = || planned().filter_map(|(at, change)| Some((at, change.after.as_ref()?)));
        let precedences = planned().map(|(at, thing)| {
            let first = planned().filter(|(_, other)| ids(thing, "trails").any(|name| name == text(other, "name")));
            Precedence { first: first.map(|(at, _)| at).collect(), then: vec![at], reason: "trails it".into() }
        });
        precedences.filter(|precedence| !precedence.first.is_empty()).collect()
    }
}
