//! Ordinary edits and accidents on a live cluster. Each is carried out safely, or refused before anything changes.

mod addons;
mod drains;
mod settings;
mod state;
mod upgrade;

use crate::support::*;

const NAMES: [&str; 3] = ["cp1", "w1", "w2"];

fn running_cluster() -> Lab {
    let lab = Lab::cluster(Project::local_cluster("edits", &[("cp1", STACKED), ("w1", WORKER), ("w2", WORKER)], ""));
    lab.apply();
    lab
}

#[track_caller]
fn try_with(lab: &Lab, settings: &str) -> Run {
    lab.set_cluster("edits", settings);
    lab.run(&APPLY)
}

#[track_caller]
fn get(lab: &Lab, objects: &str, path: &str) -> String {
    lab.kubectl(&["get", "-n", "shop", objects, "-o", &format!("jsonpath={path}")]).ok().stdout
}

fn write_objects(lab: &Lab, file: &str, objects: &[&Value]) {
    lab.write(file, objects.iter().map(ToString::to_string).collect::<Vec<_>>().join("\n---\n"));
}

const WEB: &str = r#"addons = { web = { path = "web.yaml" } }"#;

fn write_web(lab: &Lab, app: &str) {
    let (labels, container) =
        (json!({ "app": app }), json!({ "name": "it", "image": BUSYBOX, "command": ["sleep", "3600"] }));
    let template = json!({ "metadata": { "labels": labels }, "spec": { "terminationGracePeriodSeconds": 0, "containers": [container] } });
    let object = |version, kind, spec| json!({ "apiVersion": version, "kind": kind, "metadata": { "name": "web" }, "spec": spec });
    let service = object("v1", "Service", json!({ "selector": labels, "ports": [{ "port": 80 }] }));
    let deployment =
        object("apps/v1", "Deployment", json!({ "selector": { "matchLabels": labels }, "template": template }));
    write_objects(lab, "web.yaml", &[&service, &deployment]);
}
