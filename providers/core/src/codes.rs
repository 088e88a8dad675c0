//! The codes that only these providers raise. Each has an entry in `docs/reference/checks.md`.

use kprov_contract::Code;

pub const UNUSABLE_CA: Code = Code::error("unusable-ca").about(&["certificate_authorities"]).binding();
pub const BAD_BUNDLE: Code = Code::error("bad-bundle").about(&["oidc"]).binding();

pub const ALL: &[Code] = &[UNUSABLE_CA, BAD_BUNDLE];
