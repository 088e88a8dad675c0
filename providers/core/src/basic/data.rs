//! `terraform_data` and `null_resource`: objects that only hold values.

use anyhow::Result;
use async_trait::async_trait;
use kprov_contract::dynamic::{Draft, Resource};
use kprov_contract::{Attr, Context, Role, Schema};
use kprov_kit::attrs::Attrs;
use kprov_lang::{Diagnostic, Type, Value};
use uuid::Uuid;

pub struct TerraformData;

#[async_trait]
impl Resource for TerraformData {
    fn schema(&self) -> Schema {
        Schema::new(
            "terraform_data",
            "Keeps a value in state, and gives it the life cycle of a resource.",
            [
                Attr::optional("input", Type::Dynamic, "The value to keep."),
                Attr::optional("triggers_replace", Type::Dynamic, "A value whose change replaces the object.")
                    .force_new(),
                Attr::computed("output", Type::Dynamic, "`input`, once it has been applied."),
                Attr::computed("id", Type::String, "A random UUID."),
            ],
        )
        .deriving(&["output"], &["input"])
        .role(Role::Logical)
    }

    fn plan(&self, draft: &mut Draft) -> Result<(), Diagnostic> {
        if draft.changes("input") {
            let input = draft.get("input");
            let output = if input.is_null() { input.clone() } else { Value::unknown(input.ty()) };
            draft.set("output", output);
        }
        Ok(())
    }

    async fn create(&self, _ctx: &Context, planned: &Value) -> Result<Value> {
        Ok(planned.with_all([("id", Uuid::new_v4().to_string().into()), ("output", planned.attr("input").clone())]))
    }

    async fn update(&self, _ctx: &Context, _prior: &Value, planned: &Value) -> Result<Value> {
        Ok(planned.with("output", planned.attr("input").clone()))
    }

    async fn import(&self, _ctx: &Context, id: &str) -> Result<Value> {
        Ok(Value::object([("id", id.into())]))
    }
}

pub struct NullResource;

#[async_trait]
impl Resource for NullResource {
    fn schema(&self) -> Schema {
        Schema::new(
            "null_resource",
            "Does nothing, and is replaced when its triggers change.",
            [
                Attr::optional("triggers", Type::map(Type::String), "Values whose change replaces the object.")
                    .force_new(),
                Attr::computed("id", Type::String, "A random number."),
            ],
        )
        .role(Role::Logical)
    }

    async fn create(&self, _ctx: &Context, planned: &Value) -> Result<Value> {
        Ok(planned.with("id", (Uuid::new_v4().as_u64_pair().0 >> 1).to_string()))
    }
}
