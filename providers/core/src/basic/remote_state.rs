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
    #[schema(sensitive)]
    config: Option<Value>,
    /// Its workspace. By default, `default`.
    workspace: Option<String>,
    /// Values for the outputs that the state lacks.
    defaults: Option<Value>,
    /// The root module's outputs. Those that are sensitive there are sensitive here.
    outputs: Computed<Value>,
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
