//! `terraform_remote_state`.

use kprov_contract::prelude::*;
use kprov_state::{Location, terraform, workspace};

use super::provider::Basic;

/// The outputs of another configuration, from the state that Terraform, OpenTofu or kprov keeps for it.
#[derive(Schema)]
#[schema(data = "terraform_remote_state")]
pub struct RemoteState {
    /// `local`, `s3`, `http` or `pg`.
    backend: String,
    /// The arguments of that configuration's `backend` block.
    #[schema(sensitive_if = may_hold_login)]
    config: Option<Value>,
    /// Its workspace. By default, `default`.
    workspace: Option<String>,
    /// Values for the outputs that the state lacks.
    defaults: Option<Value>,
    /// The root module's outputs. Those that are sensitive there are sensitive here.
    outputs: Computed<Value>,
}

fn may_hold_login(remote: Partial<RemoteState>) -> bool {
    let places = [
        "path",
        "workspace_dir",
        "bucket",
        "key",
        "region",
        "profile",
        "workspace_key_prefix",
        "use_path_style",
        "encrypt",
        "schema_name",
        "name",
    ];
    let is_plain = |name: &str, value: &Value| match name {
        "address" | "endpoint" => value.as_str().is_some_and(|url| !url.contains(['@', '?'])),
        _ => places.contains(&name) || name.starts_with("skip_"),
    };
    let config = remote.value(RemoteState::CONFIG);
    !config.has_entries() || !config.entries().iter().all(|(name, value)| is_plain(name, value))
}

impl DataSource<RemoteState> for Basic {
    async fn read(&self, ctx: &Context, mut remote: RemoteState) -> Result<RemoteState> {
        let [config, defaults] =
            [&remote.config, &remote.defaults].map(|given| given.clone().unwrap_or_else(|| Value::object::<Str>([])));
        ensure!(
            config.has_entries() && defaults.has_entries(),
            "`config` and `defaults` must be objects, as in `config = {{ path = \"…\" }}`"
        );
        let arguments = config.entries().iter().map(|(name, value)| (name.to_string(), value.to_json())).collect();
        let location = Location { kind: remote.backend.clone(), arguments, workspace: None };
        let (location, dir) =
            (location.in_workspace(remote.workspace.as_deref().unwrap_or(workspace::DEFAULT))?, ctx.dir().to_owned());
        let outputs = tokio::task::spawn_blocking(move || terraform::remote_outputs(&dir, location)).await??;
        let defaults =
            defaults.entries().iter().map(|(name, value)| (name.clone(), value.clone().marked(defaults.marks())));
        remote.outputs.set(Value::object(defaults.chain(outputs)));
        Ok(remote)
    }
}
