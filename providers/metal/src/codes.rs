//! The codes that only these providers raise. Each has an entry in `docs/reference/checks.md`.

use kprov_contract::Code;

pub const GROUP_TIE: Code = Code::error("matchbox-group-tie").binding();

pub const ALL: &[Code] = &[GROUP_TIE];
