//! The codes that only these providers raise. Each has an entry in `docs/reference/checks.md`.

use kprov_contract::Code;

pub const UNVERIFIED_HOST_KEY: Code = Code::error("unverified-host-key").about(&["nodes"]);
pub const HOST_KEY_MISMATCH: Code = Code::error("host-key-mismatch").about(&["nodes"]).binding();
pub const UNWIPED_HOST: Code = Code::warning("unwiped-host").binding();
pub const UNFINISHED_MAINTENANCE: Code = Code::warning("unfinished-maintenance").binding();
pub const REFUSED_SETTING: Code =
    Code::error("refused-setting").about(&["extra_flags", "kubelet_config", "api_server_files", "oidc"]);
pub const BAD_NODE_CONFIG: Code = Code::error("bad-node-config").about(&["node_config", "pools", "nodes"]).binding();

pub const STALE_ADOPTION: Code = Code::error("stale-adoption").named();

pub const ALL: &[Code] = &[
    STALE_ADOPTION,
    BAD_NODE_CONFIG,
    REFUSED_SETTING,
    Code::error("dns-set-conflict"),
    UNVERIFIED_HOST_KEY,
    HOST_KEY_MISMATCH,
    UNWIPED_HOST,
    UNFINISHED_MAINTENANCE,
    Code::error("host-memory"),
    Code::error("host-cpus"),
    Code::error("host-disk"),
    Code::error("host-swap"),
    Code::error("host-clock"),
    Code::error("host-port"),
    Code::error("host-arch"),
    Code::error("host-dns"),
    Code::error("host-remains"),
    Code::error("host-cgroup"),
    Code::error("host-kernel"),
    Code::error("host-programs"),
    Code::error("host-cni"),
    Code::error("host-drop-in"),
];
