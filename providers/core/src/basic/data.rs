//! `terraform_data` and `null_resource`: objects that only hold values.

use kprov_contract::prelude::*;
use uuid::Uuid;

use super::provider::Basic;

/// Keeps a value in state, and gives it the life cycle of a resource.
#[derive(Schema, Default)]
#[schema(resource = "terraform_data", role = Logical)]
pub struct TerraformData {
    /// The value to keep.
    input: Option<Value>,
    /// A value whose change replaces the object.
    #[schema(force_new)]
    triggers_replace: Option<Value>,
    /// `input`, once it has been applied.
    #[schema(derived_from(input))]
    output: Computed<Value>,
    /// A random UUID.
    id: Computed<String>,
}

impl Resource<TerraformData> for Basic {
    fn plan(&self, draft: &mut Draft<TerraformData>) -> Result<(), Diagnostic> {
        if draft.changes(TerraformData::INPUT) {
            let input = draft.value(TerraformData::INPUT);
            let output = if input.is_null() { input.clone() } else { Value::unknown(input.ty()) };
            draft.set_value(TerraformData::OUTPUT, output);
        }
        Ok(())
    }

    async fn create(&self, _: &Context, mut data: TerraformData) -> Result<TerraformData> {
        data.id.set(Uuid::new_v4().to_string());
        data.output.put(data.input.clone());
        Ok(data)
    }

    async fn update(&self, _: &Context, _: TerraformData, mut data: TerraformData) -> Result<TerraformData> {
        data.output.put(data.input.clone());
        Ok(data)
    }

    fn convert(&self, kind: &str, stored: &Value) -> Result<TerraformData> {
        ensure!(kind == NullResource::TYPE_NAME, "only a `null_resource` can become a `terraform_data`");
        let triggers = Some(stored.attr("triggers")).filter(|triggers| !triggers.is_null());
        // A configuration writes them as an object.
        let triggers_replace = triggers.map(|all| Value::object(all.entries().iter().cloned()).marked(all.marks()));
        Ok(TerraformData {
            id: stored.attr("id").as_str().unwrap_or_default().into(),
            triggers_replace,
            ..TerraformData::default()
        })
    }

    async fn import(&self, _: &Context, id: &str) -> Result<TerraformData> {
        Ok(TerraformData { id: id.into(), ..TerraformData::default() })
    }
}

/// Does nothing, and is replaced when its triggers change.
#[derive(Schema)]
#[schema(resource = "null_resource", role = Logical)]
pub struct NullResource {
    /// Values whose change replaces the object.
    #[schema(optional, force_new)]
    triggers: BTreeMap<String, Str>,
    /// A random number.
    id: Computed<String>,
}

impl Resource<NullResource> for Basic {
    async fn create(&self, _: &Context, planned: NullResource) -> Result<NullResource> {
        Ok(NullResource { id: (Uuid::new_v4().as_u64_pair().0 >> 1).to_string().into(), ..planned })
    }
}
