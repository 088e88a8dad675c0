//! `release_step`: how far an existing cluster may move towards a default version in one apply.

use kprov_contract::prelude::*;

use super::binary::Releases;
use super::recorded::HostFile;
use crate::etcd::{Member, Membership, Snapshot};
use crate::version::{self, Pinned, Version};

/// The furthest safe step towards a program's version, from the versions that its own module has in state: those of
/// `etcd_member`, or of the `release_binary` that a `host_file` delivered. It takes no step while that module's etcd is
/// unhealthy or being restored.
#[derive(Schema)]
#[schema(data = "release_step")]
pub struct ReleaseStep {
    /// The program.
    #[schema(one_of = &["etcd", "containerd", "runc", "cni-plugins"])]
    pub name: String,
    /// The version that a new cluster gets.
    pub target: String,
    /// Versions to stop at on the way.
    #[schema(optional)]
    pub through: Vec<String>,
    /// The newest version that state records, if there is one.
    pub current: Computed<String>,
    /// The version for this apply. It is never older than `current`.
    pub version: Computed<String>,
}

impl DataSource<ReleaseStep> for Releases {
    /// It goes by the state before the apply, so it must not wait for a `depends_on`.
    fn is_pure(&self, _: Partial<ReleaseStep>) -> bool {
        true
    }

    async fn read(&self, ctx: &Context, mut step: ReleaseStep) -> Result<ReleaseStep> {
        let name = &*step.name;
        let parse = |text: &str| Version::parse(text).with_context(|| format!("{text:?} is not a version"));
        let target = parse(&step.target)?;
        let stops = step.through.iter().chain([&step.target]).map(|text| Ok((parse(text)?, &**text)));
        let stops: Vec<_> = stops.collect::<Result<_>>()?;

        let mut recorded = match name {
            "etcd" => read_each::<Member>(ctx, |member| member.text(Pinned::VERSION)),
            _ => read_each::<HostFile>(ctx, |file| version_in_path(file.text(HostFile::SOURCE)?, name)),
        };
        // The version that the last rollout set out for. Members may run it before their gates record it.
        let approved = read_each::<Snapshot>(ctx, |snapshot| snapshot.value(Snapshot::TRIGGERS).get("etcd")?.as_str());
        // A step begins with a snapshot, which an etcd that needs repair or is being restored cannot give.
        let ailing = ctx.any_ailing_beside::<Member>() || ctx.any_ailing_beside::<Membership>();
        let holds =
            ctx.holds_versions() || ailing || (ctx.objects_beside::<Member>().is_empty() && !approved.is_empty());
        if holds && name == "etcd" {
            recorded.extend(approved);
        }
        let running: Vec<_> = recorded.iter().filter_map(|text| Some((Version::parse(text)?, &**text))).collect();
        let current = running.iter().max();
        let furthest = stops.iter().filter(|(to, _)| *to <= target && is_safe(name, &running, *to)).max();
        step.current.put(current.map(|(_, text)| *text));
        step.version.put(if holds { current.or(furthest) } else { furthest.or(current) }.map(|(_, text)| *text));
        Ok(step)
    }
}

fn is_safe(name: &str, running: &[(Version, &str)], to: Version) -> bool {
    let running = running.iter().map(|(version, _)| *version);
    match name {
        "etcd" | "containerd" => version::judge(name, &running.collect(), to).is_none(),
        _ => running.max().is_none_or(|newest| newest <= to),
    }
}

/// From the objects of one type in the state of the module that asks.
fn read_each<R: Typed>(ctx: &Context, read: impl Fn(Partial<'_, R>) -> Option<&str>) -> Vec<String> {
    ctx.objects_beside::<R>().iter().filter_map(|object| read(object.view()).map(str::to_owned)).collect()
}

/// From a path that ends in `NAME/VERSION/ARCH/NAME`.
fn version_in_path<'a>(path: &'a str, name: &str) -> Option<&'a str> {
    let mut parts = path.rsplit('/');
    let (file, version, folder) = (parts.next()?, parts.nth(1)?, parts.next()?);
    (file == name && folder == name).then_some(version)
}
