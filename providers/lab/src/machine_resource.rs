//! The resource `lab_machine`.

use std::collections::{HashMap, HashSet};
use std::net::Ipv4Addr;

use anyhow::Result;
use async_trait::async_trait;
use kprov_contract::Action;
use kprov_contract::dynamic::{Draft, Resource};
use kprov_contract::{Attr, Context, Disruption, Fact, Harm, Observed, Outlook, Provision, Role, Schema};
use kprov_ignition as ignition;
use kprov_kit::attrs::Attrs;
use kprov_kit::lost_state;
use kprov_lang::{Diagnostic, Type, Value};
use serde::Deserialize;

use super::machine::LONGEST_NAME;
use super::{Machine, MachineSpec, Network, Readiness, blocking, name, network_resource, subnet};

pub struct LabMachine(pub(super) Readiness);

#[async_trait]
impl Resource for LabMachine {
    fn schema(&self) -> Schema {
        let attributes = [
            Attr::required("network", Type::String, "The `id` of its `lab_network`.").lives_in("lab_network"),
            Attr::required("name", Type::String, "Its host name, usually fully qualified.").force_new(),
            Attr::required("address", Type::String, "Its IPv4 address, in the network's range.").force_new(),
            Attr::required(
                "ignition",
                Type::String,
                "The Ignition config of its first boot, of spec 3.0 to 3.3. It may make files, units and users, \
                 but no disks, file systems or kernel arguments. The user `core` exists, and may use sudo.",
            )
            .force_new(),
            Attr::computed("id", Type::String, "Names this incarnation of the machine."),
            Attr::computed("host_key", Type::String, "The public SSH host key that it made for itself."),
            Attr::computed("directory", Type::String, "Where its disk and console log are."),
        ];
        Schema::new(
            "lab_machine",
            "A systemd container that boots from an Ignition config and runs sshd. One that has stopped is booted \
             again with its data, and one that has lost its disk is replaced.",
            attributes,
        )
        .role(Role::Container)
        .deriving(&["directory"], &["name"])
    }

    fn plan(&self, draft: &mut Draft) -> Result<(), Diagnostic> {
        if name::plan(draft, "name")?.is_some_and(|name| name.len() > LONGEST_NAME) {
            return Err(draft
                .invalid("name", format!("a host name holds at most {LONGEST_NAME} characters"))
                .help("shorten the name or its domain"));
        }
        plan_address(draft)?;
        plan_ignition(draft)?;
        if draft.get("host_key").is_null() {
            draft.set_unknown("host_key");
        }
        self.0.check(draft)
    }

    fn deletion_disrupts(&self, prior: &Value) -> Vec<Disruption> {
        vec![Disruption::new(
            Harm::MachineDown,
            format!("destroys the machine {}", prior.attr("name").as_str().unwrap_or_default()),
        )]
    }

    async fn read(&self, ctx: &Context, prior: &Value) -> Result<Observed> {
        let machine = machine(ctx, prior)?;
        Ok(blocking(move || machine.health()).await?.observed(prior))
    }

    async fn create(&self, ctx: &Context, planned: &Value) -> Result<Value> {
        let ((network, spec), id) = (arguments(ctx, planned)?, ctx.key().to_owned());
        ctx.progress("booting");
        Ok(attributes(planned, &blocking(move || Machine::create_as(&network, &id, &spec)).await?))
    }

    async fn update(&self, ctx: &Context, _prior: &Value, planned: &Value) -> Result<Value> {
        let machine = machine(ctx, planned)?;
        ctx.progress("booting");
        Ok(attributes(planned, &blocking(move || machine.boot().map(|()| machine)).await?))
    }

    async fn delete(&self, ctx: &Context, prior: &Value) -> Result<()> {
        let machine = machine(ctx, prior)?;
        blocking(move || machine.destroy()).await
    }

    async fn recover(&self, ctx: &Context, planned: &Value) -> Result<Option<Value>> {
        // A network that is no longer in state took its machines with it.
        if ctx.object_untyped(planned.attr("network").as_str().unwrap_or_default()).is_err() {
            return Ok(None);
        }
        let machine = machine(ctx, &planned.with("id", ctx.key()))?;
        Ok(machine.dir().try_exists()?.then(|| attributes(planned, &machine)))
    }
}

/// An old state, such as a backup's, would make a machine again that a later one has made.
pub fn find_orphans(outlook: &Outlook) {
    let machines = || outlook.changes_of_untyped("lab_machine");
    let known: HashSet<_> = machines().filter_map(|(_, change)| Some(change.before.as_ref()?.text("id"))).collect();
    let mut strangers = HashMap::new();
    for (at, change) in machines().filter(|(at, change)| change.action == Action::Create && !outlook.is_resumed(*at)) {
        let Some(planned) = &change.after else { continue };
        let in_network = strangers.entry(planned.text("network")).or_insert_with_key(|id| {
            let all = outlook
                .context(at)
                .object_untyped(id)
                .and_then(|network| network_resource::network(&network)?.machines());
            let mut all = all.unwrap_or_default();
            all.retain(|machine| !known.contains(&*machine.id) && machine.has_disk().unwrap_or(false));
            all
        });
        let is_it =
            |it: &&Machine| it.name == planned.text("name") || it.address.to_string() == planned.text("address");
        if let Some(other) = in_network.iter().find(is_it) {
            let evidence = format!("{} at {} is already a machine of the lab", other.name, other.address);
            outlook.report(at, lost_state::finding(&evidence, &format!("delete {}", other.dir().display())));
        }
    }
}

fn plan_address(draft: &mut Draft) -> Result<(), Diagnostic> {
    let Some(text) = draft.get("address").as_str() else { return Ok(()) };
    let address: Ipv4Addr = text.parse().map_err(|_| {
        draft
            .invalid("address", format!("{} is not an IPv4 address", draft.get("address")))
            .help("write it with no prefix length, or use cidrhost()")
    })?;
    if let Some(cidr) = draft.related.named("network").and_then(|network| network.attr("cidr").as_str()?.parse().ok()) {
        subnet::check_address(cidr, address).map_err(|error| draft.invalid("address", error.to_string()))?;
    }
    draft.provides(Provision::exclusive(Fact::parse(format!("lab address {address}"))));
    Ok(())
}

fn plan_ignition(draft: &mut Draft) -> Result<(), Diagnostic> {
    let Some(text) = draft.get("ignition").as_str() else { return Ok(()) };
    let invalid = |message: String| draft.invalid("ignition", message);
    let config = ignition::validate(text).map_err(|error| invalid(format!("invalid Ignition config: {error:#}")))?;
    if config.spec > 3 {
        return Err(invalid("lab machines take Ignition specs 3.0.0 to 3.3.0".into()).help("lower `ignition.version`"));
    }
    let storage = ["storage/disks", "storage/raid", "storage/luks", "storage/filesystems"];
    for part in storage.into_iter().chain(["kernelArguments/shouldExist", "kernelArguments/shouldNotExist"]) {
        if config.json.pointer(&format!("/{part}/0")).is_some() {
            return Err(invalid(format!("a lab machine cannot apply `{}`", part.replace('/', ".")))
                .help("it is a container, with no disks or kernel of its own; leave that part out"));
        }
    }
    for warning in config.warnings {
        let mut warning = draft.invalid("ignition", warning);
        warning.severity = kprov_lang::Severity::Warning;
        draft.warn(warning);
    }
    Ok(())
}

fn arguments(ctx: &Context, object: &Value) -> Result<(Network, MachineSpec)> {
    #[derive(Deserialize)]
    struct Arguments {
        network: String,
        name: String,
        address: Ipv4Addr,
        ignition: String,
    }
    let Arguments { network, name, address, ignition } = object.decode()?;
    Ok((network_resource::network(&ctx.object_untyped(&network)?)?, MachineSpec { name, address, ignition }))
}

fn machine(ctx: &Context, object: &Value) -> Result<Machine> {
    let (network, spec) = arguments(ctx, object)?;
    Machine::new(&network, object.attr("id").as_str().unwrap_or_default(), &spec.name, spec.address)
}

fn attributes(planned: &Value, machine: &Machine) -> Value {
    planned
        .with("id", machine.id.as_str())
        .with("host_key", machine.host_key())
        .with("directory", machine.dir().display().to_string())
}
