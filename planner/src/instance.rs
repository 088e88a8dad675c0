//! What the engine keeps about each change, beyond what the plan shows.

use kprov_contract::code::DATA_LOSS;
use kprov_contract::dynamic::Provisioner;
use kprov_contract::standing::how_to_waive;

use crate::catalog::Kind;
use crate::common::*;
use crate::config::ResourceBlock;
use crate::limits::SUGGESTIONS;
use crate::near;

/// Stands at the same index as its [`crate::Change`].
pub(crate) struct Instance {
    pub kind: Arc<Kind>,
    /// The stored object, even if it has turned out to be gone.
    pub stored: Option<Arc<Object>>,
    /// `None` once the configuration no longer has it.
    pub wanted: Option<Wanted>,
    /// Why it must be updated whatever its attributes are.
    pub triggers: Vec<Trigger>,
    pub create_first: bool,
    /// A connection names it as the machine of its unit.
    pub is_machine: bool,
    pub removal: Removal,
    /// What its block's `disrupts` says.
    pub declared: Option<Harm>,
    /// Whether deleting the old object disrupts a cluster.
    pub removal_disrupts: bool,
    /// Whether its create or update does.
    pub put_disrupts: bool,
    /// It prepares its unit for downtime.
    pub prepares: bool,
    /// For a tentative replacement, the changes whose values decide it.
    pub deciders: Vec<usize>,
    /// One of its arguments is known only after some object has been replaced.
    pub reads_replacement: bool,
    /// What to store with the object.
    pub dependencies: Vec<Dependency>,
    /// Needs that add no order because they are already true, with the changes that make them so.
    pub assumed: Vec<(Fact, Arc<[usize]>)>,
    /// What runs before the old object is deleted.
    pub farewell: Vec<Provisioning>,
    /// Left out by `-target`.
    pub excluded: bool,
    /// In `validate`, too little is known for its provider to plan it.
    pub unplanned: bool,
}

/// How many times state may hold a resource's arguments. An attribute that is computed and takes any type, such as
/// the `output` of `terraform_data`, repeats them.
pub(crate) fn copies_in_state(kind: &Kind) -> usize {
    1 + usize::from(kind.schema.attributes.iter().any(|attr| attr.computed && attr.ty == kprov_lang::Type::Dynamic))
}

/// The changes that a value was read from.
pub(crate) fn leaves(sources: &Sources) -> Vec<usize> {
    let (mut leaves, mut seen, mut open) = (Vec::new(), HashSet::new(), Vec::from_iter(sources.root()));
    while let Some(node) = open.pop() {
        match &**node {
            SourceNode::Leaf(at) => leaves.push(*at as usize),
            SourceNode::Union(parts) => open.extend(parts.iter().filter(|part| seen.insert(Arc::as_ptr(part)))),
        }
    }
    leaves
}

impl Instance {
    pub fn new(kind: Arc<Kind>, stored: Option<Arc<Object>>) -> Instance {
        let create_first = stored.as_ref().is_some_and(|stored| stored.create_before_destroy);
        Instance {
            kind,
            stored,
            wanted: None,
            triggers: Vec::new(),
            create_first,
            is_machine: false,
            removal: Removal::Delete,
            declared: None,
            removal_disrupts: false,
            put_disrupts: false,
            prepares: false,
            deciders: Vec::new(),
            reads_replacement: false,
            dependencies: Vec::new(),
            assumed: Vec::new(),
            farewell: Vec::new(),
            excluded: false,
            unplanned: false,
        }
    }

    /// What its block says of a change that does something.
    pub fn declared_disruption(&self, change: &Change) -> Option<Disruption> {
        let (harm, subject) = (self.declared?, &change.object);
        let acts = change.puts() && !(change.action == Action::Update && change.effects.idle);
        let place = change.unit.as_ref().map(|unit| format!(" on {}", unit.name)).unwrap_or_default();
        let loses = change.before.is_some() && (acts || change.removes()) && self.removal != Removal::Abandon;
        let text = match harm {
            Harm::DataLoss if loses => {
                let loss = Disruption::new(harm, format!("loses the data of {subject}"));
                let remedy = "undo the change that causes it";
                return Some(loss.needing_consent(DATA_LOSS, &subject.address.to_string(), remedy));
            }
            Harm::MachineDown if acts => format!("takes a machine down{place}, for {subject}"),
            Harm::MembershipChange if acts => format!("changes a membership{place}, for {subject}"),
            Harm::ServiceRestart if acts => format!("restarts a service{place}, for {subject}"),
            _ => return None,
        };
        Some(Disruption::new(harm, text))
    }

    /// That of its type, unless it is or was the machine of a unit.
    pub fn role(&self) -> Role {
        if self.is_machine || self.stored.iter().any(|stored| stored.is_machine) {
            Role::Container
        } else {
            self.kind.role()
        }
    }

    pub fn is_provisioned(&self) -> bool {
        self.wanted.as_ref().is_some_and(|wanted| !wanted.provisioning.is_empty())
    }

    /// What state keeps of its change, given the object's attributes.
    pub fn object(&self, change: &Change, attributes: Value, private: Private, effects: &Effects) -> Object {
        Object {
            provider: change.provider.clone(),
            dependencies: self.dependencies.clone(),
            provides: effects.provides.iter().map(|provision| provision.fact.phrase().clone()).collect(),
            unit: change.unit.clone(),
            is_machine: self.is_machine,
            create_before_destroy: self.create_first,
            ..self.kind.object(attributes, private)
        }
    }
}

pub(crate) struct Wanted {
    pub block: Arc<ResourceBlock>,
    /// The arguments. Apply resolves their unknowns.
    pub config: Value,
    /// Fulfilled with the object once it is applied. `None` when it is wholly known already.
    pub promise: Option<Promise>,
    /// The instances that each argument was read from.
    pub arguments: Vec<(Str, Sources)>,
    /// The instances that its `for_each`, its conditions and its provider's settings were read from.
    pub reads: Sources,
    /// The instances that `depends_on` names, here or on an enclosing module.
    pub declared: Sources,
    /// The change that it lives in.
    pub container: Option<usize>,
    /// That is the machine which its `rollout` names.
    pub in_machine: bool,
    pub preconditions: Vec<Check>,
    pub postconditions: Vec<Check>,
    /// What runs once it is created.
    pub provisioning: Vec<Provisioning>,
}

#[derive(Clone)]
pub(crate) struct Provisioning {
    pub provisioner: Arc<dyn Provisioner>,
    pub config: Value,
    pub connection: Value,
    pub may_fail: bool,
    pub span: Span,
}

impl Wanted {
    /// Gives the applied object to whatever refers to it, and checks its postconditions.
    pub fn fulfil(&self, object: &Value) -> Result<(), Diagnostic> {
        self.promise.iter().for_each(|promise| promise.fulfil(object.clone()));
        self.postconditions.iter().try_for_each(|check| check.holds().map(drop))
    }
}

/// How the old object leaves state.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Removal {
    Delete,
    /// It is destroyed by the deletion of this change's object, and leaves state with it.
    With(usize),
    /// It stays in the world.
    Abandon,
}

/// A condition, whose result may not be known until apply.
#[derive(Clone)]
pub(crate) struct Check {
    pub condition: Value,
    pub message: Value,
    /// Its `suggest` argument.
    pub names: Option<Value>,
    /// What failed: "precondition of aws_instance.a".
    pub subject: String,
    pub span: Span,
    pub related: Option<(Span, &'static str)>,
    /// Its failure is only a warning.
    pub advisory: bool,
    pub code: Option<Code>,
}

impl Check {
    /// Whether it is known to hold. It is an error if it is known not to.
    pub fn holds(&self) -> Result<bool, Diagnostic> {
        let condition = self.condition.resolve()?;
        if condition.is_unknown() {
            return Ok(false);
        }
        let problem = match condition.convert(&Type::Bool).ok().and_then(|result| result.as_bool()) {
            Some(true) => return Ok(true),
            None => "the condition must be true or false".to_owned(),
            Some(false) => {
                let message = self.message.resolve()?;
                match message.as_str() {
                    _ if message.deep_marks().sensitive || message.deep_marks().ephemeral => {
                        "the message is hidden, because it holds a sensitive value".into()
                    }
                    Some(text) => text.trim().to_owned(),
                    None => "the condition is false".into(),
                }
            }
        };
        let report = if self.advisory { Diagnostic::warning } else { Diagnostic::error };
        let mut error = report(format!("{}: {problem}", self.subject)).at(&self.span);
        error.code = self.code.map(|code| code.name);
        let waiver = self.code.filter(|code| code.waivable).map(|code| how_to_waive(code.name));
        let help: Vec<_> = self.suggestions().into_iter().chain(waiver).collect();
        error.help = (!help.is_empty()).then(|| help.join("\n"));
        Err(self.related.iter().fold(error, |error, (span, label)| error.related(span, *label)))
    }

    fn suggestions(&self) -> Vec<String> {
        fn texts(value: &Value) -> impl Iterator<Item = &str> {
            value.items().iter().chain([value]).filter_map(Value::as_str)
        }
        let names = self.names.as_ref().and_then(|names| names.resolve().ok());
        let Some(names) = names.filter(|names| !names.deep_marks().sensitive) else { return Vec::new() };
        let known: Vec<_> = texts(names.attr("among")).collect();
        let mut seen: HashSet<_> = known.iter().copied().collect();
        let strange = texts(names.attr("given")).filter(|name| seen.insert(name)).take(SUGGESTIONS);
        let suggestion = |name| Some(format!("did you mean `{}` where it says `{name}`?", near::meant(name, &known)?));
        strange.filter_map(suggestion).collect()
    }
}
