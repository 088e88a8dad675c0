//! The resource `lab_machine`.

use std::net::Ipv4Addr;

use kprov_contract::prelude::*;
use kprov_kit::lost_state;

use crate::lab::{Lab, blocking};
use crate::machine::{LONGEST_NAME, Machine, MachineSpec};
use crate::{LabNetwork, name, subnet};

/// A systemd container that boots from an Ignition config and runs sshd. One that has stopped is booted again with its
/// data, and one that has lost its disk is replaced.
#[derive(Schema)]
#[schema(resource = "lab_machine", role = Container)]
pub struct LabMachine {
    /// The `id` of its `lab_network`.
    #[schema(lives_in)]
    pub network: Ref<LabNetwork>,
    /// Its host name, usually fully qualified.
    #[schema(force_new)]
    pub name: String,
    /// Its IPv4 address, in the network's range.
    #[schema(force_new)]
    pub address: String,
    /// The Ignition config of its first boot, of spec 3.0 to 3.3. It may make files, systemd units and users, but no disks,
    /// file systems or kernel arguments. The user `core` exists, and may use sudo.
    #[schema(force_new)]
    pub ignition: Str,
    /// Names this incarnation of the machine.
    pub id: Computed<String>,
    /// The public SSH host key that it made for itself.
    pub host_key: Computed<String>,
    /// Where its disk and console log are.
    #[schema(derived_from(name))]
    pub directory: Computed<String>,
}

impl Resource<LabMachine> for Lab {
    fn plan(&self, draft: &mut Draft<LabMachine>) -> Result<(), Diagnostic> {
        if name::plan(draft, LabMachine::NAME)?.is_some_and(|name| name.len() > LONGEST_NAME) {
            let error = draft.invalid(LabMachine::NAME, format!("a host name holds at most {LONGEST_NAME} characters"));
            return Err(error.help("shorten the name or its domain"));
        }
        plan_address(draft)?;
        plan_ignition(draft)?;
        if draft.value(LabMachine::HOST_KEY).is_null() {
            draft.set_unknown(LabMachine::HOST_KEY);
        }
        self.check_ready(draft)
    }

    fn claims(&self, planned: Partial<LabMachine>) -> Vec<Claim> {
        let machine = Claim::Machine { size: vec![("container".into(), "")], erased: Erased::OnDeletion };
        vec![machine, Claim::BootData(planned.argument(LabMachine::IGNITION))]
    }

    fn deletion_disrupts(&self, prior: Partial<LabMachine>) -> Vec<Disruption> {
        let down = |name| Disruption::new(Harm::MachineDown, format!("destroys the machine {name}"));
        prior.text(LabMachine::NAME).into_iter().map(down).collect()
    }

    async fn read(&self, ctx: &Context, prior: LabMachine) -> Result<Observed<LabMachine>> {
        let machine = prior.machine(ctx, prior.id.get()?)?;
        if ctx.request().maintenance().is_some() && !machine.can_reboot() && machine.pid()?.is_some() {
            return Ok(Observed::Failing(prior, "nothing would start it again after a reboot".into()));
        }
        Ok(blocking(move || machine.health()).await?.observed(prior))
    }

    async fn create(&self, ctx: &Context, planned: LabMachine) -> Result<LabMachine> {
        let (network, id) = (ctx.object(&planned.network)?.network()?, ctx.key().to_owned());
        let (name, ignition) = (planned.name.clone(), planned.ignition.to_string());
        let spec = MachineSpec { name, address: planned.address.parse()?, ignition };
        ctx.progress("booting");
        Ok(planned.made(&blocking(move || Machine::create_as(&network, &id, &spec)).await?))
    }

    async fn update(&self, ctx: &Context, _: LabMachine, planned: LabMachine) -> Result<LabMachine> {
        let machine = planned.machine(ctx, planned.id.get()?)?;
        ctx.progress("booting");
        Ok(planned.made(&blocking(move || machine.boot().map(|()| machine)).await?))
    }

    async fn delete(&self, ctx: &Context, prior: LabMachine) -> Result<()> {
        let machine = prior.machine(ctx, prior.id.get()?)?;
        blocking(move || machine.destroy()).await
    }

    async fn recover(&self, ctx: &Context, planned: LabMachine) -> Result<Option<LabMachine>> {
        // A network that is no longer in state took its machines with it.
        if ctx.named(&planned.network).is_err() {
            return Ok(None);
        }
        let machine = planned.machine(ctx, ctx.key())?;
        Ok(machine.dir().try_exists()?.then(|| planned.made(&machine)))
    }
}

impl LabMachine {
    fn machine(&self, ctx: &Context, id: &str) -> Result<Machine> {
        Machine::new(&ctx.object(&self.network)?.network()?, id, &self.name, self.address.parse()?)
    }

    fn made(mut self, machine: &Machine) -> LabMachine {
        self.id.set(&machine.id);
        self.host_key.put(machine.host_key());
        self.directory.set(machine.dir().display().to_string());
        self
    }
}

/// An old state, such as a backup's, would make a machine again that a later one has made.
pub fn find_orphans(outlook: &Outlook) {
    let machines = || outlook.changes_of::<LabMachine>();
    let known: HashSet<_> = machines().filter_map(|(_, change)| change.before()?.text(LabMachine::ID)).collect();
    let mut strangers = HashMap::new();
    for (at, change) in machines().filter(|(at, change)| change.action == Action::Create && !outlook.is_resumed(*at)) {
        let given = |field: Field<LabMachine, String>| change.after()?.text(field);
        let Some(network) = change.after().and_then(|planned| planned.text(LabMachine::NETWORK)) else { continue };
        let in_network = strangers.entry(network).or_insert_with(|| {
            let all = outlook.context(at).object(&Ref::<LabNetwork>::new(network));
            let mut all = all.and_then(|lab| lab.network()?.machines()).unwrap_or_default();
            all.retain(|machine| !known.contains(&*machine.id) && machine.has_disk().unwrap_or(false));
            all
        });
        let (name, address) = (given(LabMachine::NAME), given(LabMachine::ADDRESS).and_then(|it| it.parse().ok()));
        if let Some(other) = in_network.iter().find(|it| name == Some(&it.name) || address == Some(it.address)) {
            let evidence = format!("{} at {} is already a machine of the lab", other.name, other.address);
            outlook.report(at, lost_state::finding(&evidence, &format!("delete {}", other.dir().display())));
        }
    }
}

fn plan_address(draft: &mut Draft<LabMachine>) -> Result<(), Diagnostic> {
    let field = LabMachine::ADDRESS;
    let Some(text) = draft.text(field) else { return Ok(()) };
    let address: Ipv4Addr = text.parse().map_err(|_| {
        let error = draft.invalid(field, format!("{} is not an IPv4 address", draft.value(field)));
        error.help("write it with no prefix length, or use cidrhost()")
    })?;
    if let Some(cidr) = draft.related(LabMachine::NETWORK).and_then(|lab| lab.text(LabNetwork::CIDR)?.parse().ok()) {
        subnet::check_address(cidr, address).map_err(|error| draft.invalid(field, error.to_string()))?;
    }
    draft.provides(Provision::exclusive(facts::lab_address(&address.to_string())));
    Ok(())
}

fn plan_ignition(draft: &mut Draft<LabMachine>) -> Result<(), Diagnostic> {
    let Some(text) = draft.text(LabMachine::IGNITION) else { return Ok(()) };
    let invalid = |message: String| draft.invalid(LabMachine::IGNITION, message);
    let config =
        kprov_ignition::validate(text).map_err(|error| invalid(format!("invalid Ignition config: {error:#}")))?;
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
        let warning = draft.at(LabMachine::IGNITION, Diagnostic::warning(warning));
        draft.warn(warning);
    }
    Ok(())
}
