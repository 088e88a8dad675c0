//! The data source `lab_image`.

use anyhow::Result;
use async_trait::async_trait;
use kprov_contract::dynamic::DataSource;
use kprov_contract::{Attr, Context, Schema};
use kprov_lang::{Type, Value};

use super::Image;

pub struct LabImage;

#[async_trait]
impl DataSource for LabImage {
    fn schema(&self) -> Schema {
        Schema::new(
            "lab_image",
            "The image that lab machines boot: Debian with systemd, sshd, containerd, runc and the CNI plugins. \
             Starting `containerd.service` loads the container images named here. Reading it fails, with the \
             remedy, where a lab cannot run.",
            [
                Attr::computed("path", Type::String, "The image's root file system on this machine."),
                Attr::computed("pause_image", Type::String, "The image of a pod's sandbox."),
                Attr::computed("busybox_image", Type::String, "An image with a shell, `httpd`, `wget` and `nslookup`."),
                Attr::computed("coredns_image", Type::String, "The image of CoreDNS."),
                Attr::computed(
                    "archives",
                    Type::map(Type::String),
                    "The paths on this machine of the OCI archives `pause`, `busybox` and `coredns`.",
                ),
            ],
        )
    }

    async fn read(&self, _ctx: &Context, config: &Value) -> Result<Value> {
        let root = Image::find()?.root.display().to_string();
        let names = ["pause", "busybox", "coredns"];
        let archives = names.map(|name| (name, format!("{root}/usr/share/kprov/images/{name}.tar").into()));
        let image = config.with("path", root).with("archives", Value::map(Type::String, archives));
        Ok(names
            .iter()
            .fold(image, |image, name| image.with(&format!("{name}_image"), format!("localhost/{name}:lab"))))
    }
}
