//! The resource `matchbox_profile`.

use kprov_contract::prelude::*;
use kprov_ignition as ignition;

use super::messages::{NetBoot, Profile};
use super::session::{Matchbox, find, import_named};
use super::store::{CONFIG_LIMIT, Damaged, Kind};

/// The newest Ignition spec that a matchbox release serves.
const NEWEST_SERVED_SPEC: u8 = 4;

/// What a machine network-boots, and the configs that it may then fetch. Import it by name.
#[derive(Schema, Default)]
#[schema(resource = "matchbox_profile")]
pub struct MatchboxProfile {
    /// The profile's ID.
    #[schema(force_new)]
    name: String,
    /// The kernel's URL, or its path on the boot server.
    kernel: Option<String>,
    /// The initial RAM disks' URLs or paths.
    #[schema(optional)]
    initrd: Vec<String>,
    /// The kernel's arguments.
    #[schema(optional)]
    args: Vec<String>,
    /// An Ignition 3 config, which is validated first.
    raw_ignition: Option<Str>,
    /// A Go template of a Butane config, which the server translates.
    container_linux_config: Option<Str>,
    /// A Go template to serve at `/generic`.
    generic_config: Option<Str>,
    /// The name.
    #[schema(derived_from(name))]
    id: Computed<String>,
}

type Own = MatchboxProfile;

const CONFIGS: [Field<Own, Str>; 3] = [Own::RAW_IGNITION, Own::CONTAINER_LINUX_CONFIG, Own::GENERIC_CONFIG];

impl Own {
    /// The arguments that hold a config, each with its kind and its file's name.
    fn slots(&mut self) -> [(Kind, String, &mut Option<Str>); 3] {
        [
            (Kind::Ignition, format!("{}.ign", self.name), &mut self.raw_ignition),
            (Kind::Ignition, format!("{}.yaml.tmpl", self.name), &mut self.container_linux_config),
            (Kind::Generic, self.name.clone(), &mut self.generic_config),
        ]
    }

    /// The configs that it has. An empty one is none.
    fn configs(&mut self) -> Vec<(Kind, String, Str)> {
        let all = self.slots().into_iter();
        all.filter_map(|(kind, file, text)| Some((kind, file, text.clone().filter(|text| !text.is_empty())?))).collect()
    }

    fn message(&mut self) -> Profile {
        let configs = self.configs();
        let [ignition_id, generic_id] = [Kind::Ignition, Kind::Generic]
            .map(|kind| configs.iter().find(|it| it.0 == kind).map_or(String::new(), |(_, file, _)| file.clone()));
        let kernel = self.kernel.clone().unwrap_or_default();
        let boot = Some(NetBoot { kernel, initrd: self.initrd.clone(), args: self.args.clone() });
        Profile { id: self.name.clone(), ignition_id, generic_id, boot, ..Profile::default() }
    }
}

fn check_ignition(draft: &mut Draft<Own>) -> Result<(), Diagnostic> {
    let given = |field| draft.text(field).filter(|text| !text.is_empty());
    let Some(raw) = given(Own::RAW_IGNITION) else { return Ok(()) };
    let about = |message: String| draft.invalid(Own::RAW_IGNITION, message);
    if given(Own::CONTAINER_LINUX_CONFIG).is_some() {
        return Err(about("set only one of `raw_ignition` and `container_linux_config`".into()));
    }
    let config = ignition::validate(raw).map_err(|error| {
        about(format!("invalid Ignition config: {error}")).help("matchbox would serve an empty config in its place")
    })?;
    let spec = format!("Ignition spec 3.{}.0", config.spec);
    if config.spec > NEWEST_SERVED_SPEC {
        return Err(about(format!("matchbox serves {spec} as an empty config")).help("use spec 3.3.0"));
    }
    let too_new =
        (config.spec > ignition::PORTABLE_SPEC).then(|| format!("{spec} needs matchbox 0.11 or `kprov serve`"));
    let secret = draft.value(Own::RAW_IGNITION).marks().sensitive;
    let exposed = secret.then(|| "`raw_ignition` is sensitive, and the boot server shows it to anyone".to_owned());
    for message in config.warnings.into_iter().chain(too_new).chain(exposed) {
        let warning = draft.at(Own::RAW_IGNITION, Diagnostic::warning(message));
        draft.warn(warning);
    }
    Ok(())
}

fn check_line<V>(draft: &Draft<Own>, field: Field<Own, V>) -> Result<(), Diagnostic> {
    let value = draft.value(field);
    if value.items().iter().chain([value]).filter_map(Value::as_str).any(|text| text.contains(char::is_control)) {
        let message = format!("`{field}` holds a line break or other control character");
        return Err(draft.invalid(field, message).help("it is one line of a boot script; use `trimspace`"));
    }
    Ok(())
}

impl Resource<Own> for Matchbox {
    fn plan(&self, draft: &mut Draft<Own>) -> Result<(), Diagnostic> {
        self.claim_name(draft, Kind::Profile, Own::NAME)?;
        draft.set_value(Own::ID, draft.value(Own::NAME).clone());
        check_line(draft, Own::KERNEL)?;
        check_line(draft, Own::INITRD)?;
        check_line(draft, Own::ARGS)?;
        if let Some(field) = CONFIGS.into_iter().find(|it| draft.text(*it).is_some_and(|it| it.len() > CONFIG_LIMIT)) {
            let error = draft.invalid(field, format!("`{field}` is larger than the 4 MiB that matchbox accepts"));
            return Err(error.help("serve large files as assets, and refer to them by URL"));
        }
        check_ignition(draft)
    }

    fn claims(&self, planned: Partial<Own>) -> Vec<Claim> {
        CONFIGS.map(|field| Claim::BootData(planned.argument(field))).into()
    }

    async fn read(&self, _: &Context, mut own: Own) -> Result<Observed<Own>> {
        let store = self.store()?;
        let found = match store.profile(&own.name).await {
            Err(error) if error.is::<Damaged>() => return Ok(Observed::Failing(own, error.to_string())),
            found => found?,
        };
        let Some(Profile { id, ignition_id, generic_id, cloud_id, boot, .. }) = found else {
            return Ok(Observed::Gone);
        };
        let NetBoot { kernel, initrd, args } = boot.unwrap_or_default();
        if kernel != own.kernel.as_deref().unwrap_or("") {
            own.kernel = Some(kernel);
        }
        (own.initrd, own.args) = (initrd, args);
        for (kind, file, text) in own.slots() {
            let used = file == *if kind == Kind::Generic { &generic_id } else { &ignition_id };
            let bytes = if used { store.config(kind, &file).await?.unwrap_or_default() } else { Vec::new() };
            if bytes != text.as_deref().unwrap_or("").as_bytes() {
                *text = Some(String::from_utf8_lossy(&bytes).into());
            }
        }
        let now = own.message();
        if (now.id, now.ignition_id, now.generic_id, now.cloud_id) != (id, ignition_id, generic_id, cloud_id) {
            let why = "it names a config that is missing or not its own, or has another ID";
            return Ok(Observed::Failing(own, why.into()));
        }
        Ok(Observed::Present(own))
    }

    async fn create(&self, _: &Context, mut planned: Own) -> Result<Own> {
        for (kind, file, text) in planned.configs() {
            self.store()?.put_config(kind, &file, text.as_bytes().into()).await?;
        }
        self.store()?.put_profile(planned.message()).await?;
        Ok(planned)
    }

    /// A machine that boots meanwhile never meets a profile whose config is absent.
    async fn update(&self, ctx: &Context, mut prior: Own, mut planned: Own) -> Result<Own> {
        let wanted = planned.configs();
        let updated = self.create(ctx, planned).await?;
        for (kind, file, _) in prior.configs() {
            if wanted.iter().all(|(_, kept, _)| *kept != file) {
                self.store()?.delete(kind, &file).await?;
            }
        }
        Ok(updated)
    }

    /// The configs go first, since a profile that is gone is not deleted again.
    async fn delete(&self, _: &Context, mut prior: Own) -> Result<()> {
        for (kind, file, _) in prior.configs() {
            self.store()?.delete(kind, &file).await?;
        }
        self.store()?.delete(Kind::Profile, &prior.name).await
    }

    async fn recover(&self, ctx: &Context, planned: Own) -> Result<Option<Own>> {
        find(self, ctx, planned).await
    }

    async fn import(&self, ctx: &Context, id: &str) -> Result<Own> {
        import_named(self, ctx, id, Own { name: id.into(), id: id.into(), ..Own::default() }).await
    }
}
