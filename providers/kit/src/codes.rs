//! The codes that several families of providers raise. Each has an entry in `docs/reference/checks.md`.

use kprov_contract::Code;

pub const STATE_MISSING: Code = Code::error("state-missing");
pub const STATE_MISSING_REMEDY: &str = "bring its state back: check the backend and the folder, or use `kprov state \
    history` and `kprov state push`; `state push` also takes a backup, and `kprov restore` brings back etcd's data too; \
    to start again, remove the old cluster first";
pub const FIXED_SETTING: Code = Code::error("fixed-setting").named();
pub const BAD_IMAGE: Code = Code::error("bad-image").about(&["image", "ami", "os"]);

pub const ALL: &[Code] = &[
    // Only AWS raises it, but a build without AWS knows every code too.
    Code::error("user-data-size").binding(),
    STATE_MISSING,
    FIXED_SETTING,
    BAD_IMAGE,
];
