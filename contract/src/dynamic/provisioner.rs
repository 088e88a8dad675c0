//! Provisioners: actions that a resource block attaches to its own creation or deletion.

use crate::common::*;
use crate::{Context, Schema};

#[async_trait]
pub trait Provisioner: Send + Sync {
    /// Its name and arguments.
    fn schema(&self) -> Schema;

    /// The arguments of the `connection` block that it needs, if it needs one.
    fn connection_schema(&self) -> Option<Schema> {
        None
    }

    /// Refuses the plan for what is known of its arguments.
    fn check(&self, _config: &Value) -> Result<()> {
        Ok(())
    }

    /// Both values are wholly known. Output goes to [`Context::progress`].
    async fn run(&self, ctx: &Context, config: &Value, connection: &Value) -> Result<()>;
}
