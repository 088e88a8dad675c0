//! The node image that `kprov prepare-lab` builds, and the data source that describes it.

use kprov_contract::prelude::*;
use kprov_kit::cache_dir;

use crate::lab::Lab;
use crate::system;

const PREPARE: &str = "run `sudo kprov prepare-lab`";

#[derive(Clone, Debug)]
pub struct Image {
    /// The root file system. What is at this path never changes.
    pub root: PathBuf,
}

impl Image {
    /// The current image, if this machine has all that it takes to run it.
    pub fn find() -> Result<Image, Diagnostic> {
        system::require_root()?;
        let link = cache_dir().map_err(|error| Diagnostic::error(error.to_string()))?.join("lab/image");
        let Some(root) = link.canonicalize().ok().filter(|root| root.join("usr/lib/kprov/init").is_file()) else {
            return Err(Diagnostic::error(format!("there is no node image at {}", link.display())).help(format!(
                "{PREPARE}, or if it filled another cache, name that: `sudo KPROV_CACHE_DIR=DIR kprov …`"
            )));
        };
        match ["runc", "ip", "nft", "unshare", "flock"].into_iter().find(|program| !system::installed(program)) {
            Some(program) => Err(Diagnostic::error(format!("a lab needs `{program}`, which is missing")).help(PREPARE)),
            None => Ok(Image { root }),
        }
    }
}

/// The image that lab machines boot: Debian with systemd, sshd, containerd, runc and the CNI plugins. Starting
/// `containerd.service` loads the container images named here. Reading it fails, with the remedy, where a lab cannot run.
#[derive(Schema)]
#[schema(data = "lab_image")]
pub struct LabImage {
    /// The image's root file system on this machine.
    path: Computed<String>,
    /// The image of a pod's sandbox.
    pause_image: Computed<String>,
    /// An image with a shell, `httpd`, `wget` and `nslookup`.
    busybox_image: Computed<String>,
    /// The image of CoreDNS.
    coredns_image: Computed<String>,
    /// The paths on this machine of the OCI archives `pause`, `busybox` and `coredns`.
    archives: Computed<BTreeMap<String, String>>,
}

impl DataSource<LabImage> for Lab {
    async fn read(&self, _: &Context, _: LabImage) -> Result<LabImage> {
        let (root, names) = (Image::find()?.root.display().to_string(), ["pause", "busybox", "coredns"]);
        let archives = names.map(|name| (name.into(), format!("{root}/usr/share/kprov/images/{name}.tar")));
        let archives = Computed::Known(archives.into());
        let [pause_image, busybox_image, coredns_image] = names.map(|name| format!("localhost/{name}:lab").into());
        Ok(LabImage { path: root.into(), pause_image, busybox_image, coredns_image, archives })
    }
}
