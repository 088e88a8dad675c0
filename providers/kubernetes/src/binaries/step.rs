//! `release_step`: how far an existing cluster may move towards a default version in one apply.

use anyhow::{Context as _, Result};
use async_trait::async_trait;
use kprov_contract::dynamic::DataSource;
use kprov_contract::{Attr, Context, Schema};
use kprov_kit::attrs::Attrs;
use kprov_kit::version::{self, Version};
use kprov_lang::{Type, Value};

pub struct ReleaseStep;

#[async_trait]
impl DataSource for ReleaseStep {
    fn schema(&self) -> Schema {
        let attributes = [
            Attr::required("name", Type::String, "The program.").one_of(&["etcd", "containerd", "runc", "cni-plugins"]),
            Attr::required("target", Type::String, "The version that a new cluster gets."),
            Attr::optional("through", Type::list(Type::String), "Versions to stop at on the way."),
            Attr::computed("current", Type::String, "The newest version that state records, if there is one."),
            Attr::computed("version", Type::String, "The version for this apply. It is never older than `current`."),
        ];
        let doc = "The furthest safe step towards a program's version, from the versions that its own module has in \
                   state: those of `etcd_member`, or of the `release_binary` that a `host_file` delivered. \
                   It takes no step while that module's etcd is unhealthy or being restored.";
        Schema::new("release_step", doc, attributes)
    }

    async fn read(&self, ctx: &Context, config: &Value) -> Result<Value> {
        let name = config.text("name");
        let parse = |text: &str| Version::parse(text).with_context(|| format!("{text:?} is not a version"));
        let target = parse(config.text("target"))?;
        let stops = config.texts("through").chain([config.text("target")]).map(|text| Ok((parse(text)?, text)));
        let stops: Vec<_> = stops.collect::<Result<_>>()?;

        let (mut recorded, approved) = (recorded(ctx, name), approved_etcd(ctx));
        // A step begins with a snapshot, which an etcd that needs repair or is being restored cannot give.
        let ailing = ["etcd_member", "etcd_membership"].into_iter().any(|kind| ctx.any_ailing_beside_untyped(kind));
        let holds = ailing || (ctx.objects_beside_untyped("etcd_member").is_empty() && !approved.is_empty());
        if holds && name == "etcd" {
            recorded.extend(approved);
        }
        let running: Vec<_> = recorded.iter().filter_map(|text| Some((Version::parse(text)?, &**text))).collect();
        let current = running.iter().max();
        let furthest = stops.iter().filter(|(to, _)| *to <= target && is_safe(name, &running, *to)).max();
        let text = |found: Option<&(Version, &str)>| Value::from(found.map(|(_, text)| (*text).to_owned()));
        Ok(config
            .with("current", text(current))
            .with("version", text(if holds { current.or(furthest) } else { furthest.or(current) })))
    }
}

fn is_safe(name: &str, running: &[(Version, &str)], to: Version) -> bool {
    let running = running.iter().map(|(version, _)| *version);
    match name {
        "etcd" | "containerd" => version::judge(name, &running.collect(), to).is_none(),
        _ => running.max().is_none_or(|newest| newest <= to),
    }
}

/// The versions of a program in the state of the module that asks.
fn recorded(ctx: &Context, name: &str) -> Vec<String> {
    if name != "etcd" {
        return read_each(ctx, "host_file", |file| version_in_path(file.text("source"), name));
    }
    read_each(ctx, "etcd_member", |member| member.attr("version").as_str())
}

/// The version that the last rollout set out for. Members may run it before their gates record it.
fn approved_etcd(ctx: &Context) -> Vec<String> {
    read_each(ctx, "etcd_snapshot", |snapshot| snapshot.attr("triggers").attr("etcd").as_str())
}

fn read_each(ctx: &Context, kind: &str, read: impl Fn(&Value) -> Option<&str>) -> Vec<String> {
    ctx.objects_beside_untyped(kind).iter().filter_map(|object| read(&object.attributes).map(str::to_owned)).collect()
}

/// From a path that ends in `NAME/VERSION/ARCH/NAME`.
fn version_in_path<'a>(path: &'a str, name: &str) -> Option<&'a str> {
    let mut parts = path.rsplit('/');
    let (file, version, folder) = (parts.next()?, parts.nth(1)?, parts.next()?);
    (file == name && folder == name).then_some(version)
}
