//! The codes that only these providers raise. Each has an entry in `docs/reference/checks.md`.

use kprov_contract::Code;

pub const NO_ETCD: Code = Code::error("no-etcd").binding();
pub const STALE_STATE: Code = Code::error("stale-state").named();
pub const UNKNOWN_MEMBER: Code = Code::error("unknown-member").named();
pub const ETCD_DATA_LOSS: Code = Code::error("etcd-data-loss").named();
pub const INVALID_BACKUPS: Code = Code::error("invalid-backups").binding().about(&["etcd_backups"]);
pub const BACKUP_KEYS: Code = Code::warning("backup-keys").about(&["etcd_backups"]);
pub const MISSING_KEY: Code = Code::error("missing-key").named();
pub const ETCD_QUOTA: Code = Code::error("etcd-quota").about(&["extra_flags"]);
pub const UNSAFE_UPGRADE: Code = Code::error("unsafe-upgrade").about(&["versions"]);

pub const ALL: &[Code] = &[
    STALE_STATE,
    UNKNOWN_MEMBER,
    NO_ETCD,
    Code::error("etcd-quorum").binding(),
    Code::warning("etcd-downtime"),
    ETCD_DATA_LOSS,
    Code::warning("etcd-stranger"),
    ETCD_QUOTA,
    Code::error("downgrade"),
    Code::error("skipped-minor"),
    UNSAFE_UPGRADE,
    INVALID_BACKUPS,
    BACKUP_KEYS,
    MISSING_KEY,
];
