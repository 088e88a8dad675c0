//! The examples whose machines come from plugins.

use crate::support::*;

#[test]
#[ignore = "needs root and the plugins; run tests/run"]
fn the_google_example_plans_a_cluster_with_the_real_plugin() {
    let project =
        Project::copy_of("examples/google").env("TF_VAR_project", "example").env("GOOGLE_OAUTH_ACCESS_TOKEN", "test");
    let project = Plugged::of(
        project.env("HTTPS_PROXY", "http://127.0.0.1:5000").env("KPROV_CACHE_DIR", cache_dir().to_str().unwrap()),
    );
    // The plugin asks Google who it is, and would try for minutes if nobody answered.
    accept_all(TcpListener::bind("127.0.0.1:5000").unwrap(), |mut stream| {
        read_head(BufReader::new(&stream));
        stream.write_all(reply(403, "").as_bytes())
    });
    project.run(&["validate"]).ok();
    project.change("  pod_network =", &format!("{CONTAINER_SETTINGS}container_runtime = \"system\"\npod_network ="));
    project.plan().says("google_compute_instance.node[\"cp1\"] will be created").says("kube-apiserver");
}
