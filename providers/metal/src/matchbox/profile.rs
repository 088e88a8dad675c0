//! The resource `matchbox_profile`.

use std::sync::Arc;

use anyhow::Result;
use async_trait::async_trait;
use kprov_contract::dynamic::{Draft, Resource};
use kprov_contract::{Attr, Context, Observed, Schema};
use kprov_ignition as ignition;
use kprov_kit::attrs::Attrs;
use kprov_lang::{Diagnostic, Severity, Type, Value};

use super::Session;
use super::messages::{NetBoot, Profile};
use super::store::{CONFIG_LIMIT, Damaged, Kind};

/// The arguments that hold a config, each with its kind and what follows the profile's name in
/// its file's name.
const CONFIGS: [(&str, Kind, &str); 3] = [
    ("raw_ignition", Kind::Ignition, ".ign"),
    ("container_linux_config", Kind::Ignition, ".yaml.tmpl"),
    ("generic_config", Kind::Generic, ""),
];

/// The newest Ignition spec that a matchbox release serves.
const NEWEST_SERVED_SPEC: u8 = 4;

pub struct ProfileResource(pub Arc<Session>);

fn file_name(object: &Value, suffix: &str) -> String {
    format!("{}{suffix}", object.text("name"))
}

fn profile_of(object: &Value) -> Profile {
    let strings = |name| object.texts(name).map(str::to_owned).collect();
    let config_id = |wanted| {
        let set = CONFIGS.iter().find(|(attribute, kind, _)| *kind == wanted && !object.text(attribute).is_empty());
        set.map(|(.., suffix)| file_name(object, suffix)).unwrap_or_default()
    };
    Profile {
        id: object.text("name").to_owned(),
        ignition_id: config_id(Kind::Ignition),
        generic_id: config_id(Kind::Generic),
        boot: Some(NetBoot { kernel: object.text("kernel").into(), initrd: strings("initrd"), args: strings("args") }),
        ..Profile::default()
    }
}

fn check_ignition(draft: &mut Draft) -> Result<(), Diagnostic> {
    let raw = draft.planned().text("raw_ignition");
    if raw.is_empty() {
        return Ok(());
    }
    if !draft.planned().text("container_linux_config").is_empty() {
        return Err(draft.invalid("raw_ignition", "set only one of `raw_ignition` and `container_linux_config`"));
    }
    let about = |message: String| draft.invalid("raw_ignition", message);
    let config = ignition::validate(raw).map_err(|error| {
        about(format!("invalid Ignition config: {error}")).help("matchbox would serve an empty config in its place")
    })?;
    let spec = format!("Ignition spec 3.{}.0", config.spec);
    if config.spec > NEWEST_SERVED_SPEC {
        return Err(about(format!("matchbox serves {spec} as an empty config")).help("use spec 3.3.0"));
    }
    let too_new =
        (config.spec > ignition::PORTABLE_SPEC).then(|| format!("{spec} needs matchbox 0.11 or `kprov serve`"));
    let secret = draft.get("raw_ignition").marks().sensitive;
    let exposed = secret.then(|| "`raw_ignition` is sensitive, and the boot server shows it to anyone".to_owned());
    let warnings: Vec<_> = config.warnings.into_iter().chain(too_new).chain(exposed).map(about).collect();
    for mut warning in warnings {
        warning.severity = Severity::Warning;
        draft.warn(warning);
    }
    Ok(())
}

#[async_trait]
impl Resource for ProfileResource {
    fn schema(&self) -> Schema {
        let string = |name, doc| Attr::optional(name, Type::String, doc);
        let strings = |name, doc| Attr::optional(name, Type::list(Type::String), doc);
        Schema::new(
            "matchbox_profile",
            "What a machine network-boots, and the configs that it may then fetch. Import it by name.",
            [
                Attr::required("name", Type::String, "The profile's ID.").force_new(),
                string("kernel", "The kernel's URL, or its path on the boot server."),
                strings("initrd", "The initial RAM disks' URLs or paths."),
                strings("args", "The kernel's arguments."),
                string("raw_ignition", "An Ignition 3 config, which is validated first."),
                string("container_linux_config", "A Go template of a Butane config, which the server translates."),
                string("generic_config", "A Go template to serve at `/generic`."),
                Attr::computed("id", Type::String, "The name."),
            ],
        )
        .deriving(&["id"], &["name"])
    }

    fn plan(&self, draft: &mut Draft) -> Result<(), Diagnostic> {
        self.0.claim_name(draft, Kind::Profile)?;
        draft.set("id", draft.get("name").clone());
        for attribute in ["kernel", "initrd", "args"] {
            let value = draft.get(attribute);
            if value.items().iter().chain([value]).filter_map(Value::as_str).any(|s| s.contains(char::is_control)) {
                let message = format!("`{attribute}` holds a line break or other control character");
                return Err(draft.invalid(attribute, message).help("it is one line of a boot script; use `trimspace`"));
            }
        }
        if let Some((attribute, ..)) = CONFIGS.iter().find(|(name, ..)| draft.planned().text(name).len() > CONFIG_LIMIT)
        {
            let message = format!("`{attribute}` is larger than the 4 MiB that matchbox accepts");
            return Err(draft
                .invalid(attribute, message)
                .help("serve large files as assets, and refer to them by URL"));
        }
        check_ignition(draft)
    }

    async fn read(&self, _ctx: &Context, prior: &Value) -> Result<Observed> {
        let store = self.0.store()?;
        let found = match store.profile(prior.text("name")).await {
            Ok(Some(found)) => found,
            Ok(None) => return Ok(Observed::Gone),
            Err(error) if error.is::<Damaged>() => return Ok(Observed::Failing(prior.clone(), error.to_string())),
            Err(error) => return Err(error),
        };
        let (boot, expected) = (found.boot.unwrap_or_default(), profile_of(prior).boot.unwrap_or_default());
        let mut object = prior.clone();
        if boot.kernel != expected.kernel {
            object = object.with("kernel", boot.kernel);
        }
        for (attribute, now, before) in [("initrd", boot.initrd, expected.initrd), ("args", boot.args, expected.args)] {
            if now != before {
                object = object.with(attribute, Value::strings(now));
            }
        }
        for (attribute, kind, suffix) in CONFIGS {
            let name = file_name(prior, suffix);
            let used = name == *if kind == Kind::Generic { &found.generic_id } else { &found.ignition_id };
            let bytes = if used { store.config(kind, &name).await?.unwrap_or_default() } else { Vec::new() };
            if bytes != prior.text(attribute).as_bytes() {
                object = object.with(attribute, String::from_utf8_lossy(&bytes).into_owned());
            }
        }
        let own = profile_of(&object);
        if (own.id, own.ignition_id, own.generic_id, own.cloud_id)
            != (found.id, found.ignition_id, found.generic_id, found.cloud_id)
        {
            return Ok(Observed::Failing(
                object,
                "it names a config that is missing or not its own, or has another ID".into(),
            ));
        }
        Ok(Observed::Present(object))
    }

    async fn create(&self, ctx: &Context, planned: &Value) -> Result<Value> {
        self.update(ctx, &Value::null(), planned).await
    }

    /// A machine that boots meanwhile never meets a profile whose config is absent.
    async fn update(&self, _ctx: &Context, prior: &Value, planned: &Value) -> Result<Value> {
        let store = self.0.store()?;
        let (wanted, unwanted): (Vec<_>, Vec<_>) = CONFIGS.iter().partition(|c| !planned.text(c.0).is_empty());
        for &(attribute, kind, suffix) in wanted {
            store.put_config(kind, &file_name(planned, suffix), planned.text(attribute).into()).await?;
        }
        store.put_profile(profile_of(planned)).await?;
        for &(_, kind, suffix) in unwanted.into_iter().filter(|c| !prior.text(c.0).is_empty()) {
            store.delete(kind, &file_name(planned, suffix)).await?;
        }
        Ok(planned.clone())
    }

    /// The configs go first, since a profile that is gone is not deleted again.
    async fn delete(&self, _ctx: &Context, prior: &Value) -> Result<()> {
        let store = self.0.store()?;
        for (_, kind, suffix) in CONFIGS.into_iter().filter(|c| !prior.text(c.0).is_empty()) {
            store.delete(kind, &file_name(prior, suffix)).await?;
        }
        store.delete(Kind::Profile, prior.text("name")).await
    }

    async fn recover(&self, ctx: &Context, planned: &Value) -> Result<Option<Value>> {
        self.read(ctx, planned).await.map(super::existing)
    }

    async fn import(&self, ctx: &Context, id: &str) -> Result<Value> {
        super::import(self, ctx, id).await
    }
}
