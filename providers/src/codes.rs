//! The codes of the providers' and the built-in modules' findings. Each has an entry in `docs/troubleshooting.md`.

use kprov_planner::provider::Code;

const FLAGS: &[&str] = &["extra_flags"];

pub const NO_ETCD: Code = Code::error("no-etcd").binding();
pub const EVEN_MEMBERS: Code = Code::warning("even-members").about(&["nodes"]);
pub const VERSION_SKEW: Code = Code::error("version-skew");
pub const UNSAFE_UPGRADE: Code = Code::error("unsafe-upgrade").about(&["versions"]);
pub const DUPLICATE_NAME: Code = Code::error("duplicate-name").about(&["nodes"]);
pub const DUPLICATE_MAC: Code = Code::error("duplicate-mac").about(&["nodes"]);
pub const DUPLICATE_ADDRESS: Code = Code::error("duplicate-address").about(&["nodes"]);
pub const RANGE_OVERLAP: Code = Code::error("range-overlap").about(FLAGS);
pub const POD_RANGE_SIZE: Code = Code::error("pod-range-size").about(FLAGS);
pub const BARE_NAME: Code = Code::error("bare-name").about(FLAGS);
pub const CERT_NAMES: Code = Code::error("cert-names").about(FLAGS);
pub const CERT_USAGE: Code = Code::error("cert-usage").about(FLAGS);
pub const CERT_ISSUER: Code = Code::error("cert-issuer").about(FLAGS);
pub const KEY_MISMATCH: Code = Code::error("key-mismatch").about(FLAGS);
pub const UNUSABLE_CA: Code = Code::error("unusable-ca").about(&["certificate_authorities"]).binding();
pub const BAD_BUNDLE: Code = Code::error("bad-bundle").about(&["oidc"]).binding();
pub const CA_CONSTRAINTS: Code = Code::error("ca-constraints").about(&["certificate_authorities"]);
pub const OUTLIVES_CA: Code = Code::warning("outlives-ca").about(&["certificates", "certificate_authorities"]);
pub const SRV_MEMBERS: Code = Code::error("srv-members").about(&["etcd_discovery"]);
pub const SRV_TARGET: Code = Code::error("srv-target").about(&["etcd_discovery"]);
pub const SECRET_IN_USER_DATA: Code = Code::error("secret-in-user-data");

pub const UNVERIFIED_HOST_KEY: Code = Code::error("unverified-host-key").about(&["nodes"]);
pub const HOST_KEY_MISMATCH: Code = Code::error("host-key-mismatch").about(&["nodes"]).binding();
pub const UNWIPED_HOST: Code = Code::warning("unwiped-host").binding();

pub const STATE_MISSING: Code = Code::error("state-missing");
pub const STATE_MISSING_REMEDY: &str = "bring its state back: check the backend and the folder, or use `kprov state \
    history` and `kprov state push`; with only a backup left, run `kprov restore`; to start again, remove the old cluster first";
pub const STALE_STATE: Code = Code::error("stale-state").named();
pub const UNKNOWN_MEMBER: Code = Code::error("unknown-member").named();
pub const ETCD_DATA_LOSS: Code = Code::error("etcd-data-loss").named();
pub const FIXED_SETTING: Code = Code::error("fixed-setting").named();
pub const REFUSED_SETTING: Code =
    Code::error("refused-setting").about(&["extra_flags", "kubelet_config", "api_server_files", "oidc"]);
pub const BAD_IMAGE: Code = Code::error("bad-image").about(&["image", "ami", "os"]);

pub const ALL: &[Code] = &[
    STATE_MISSING,
    STALE_STATE,
    UNKNOWN_MEMBER,
    FIXED_SETTING,
    REFUSED_SETTING,
    Code::warning("api-name-moving").about(&["api_name"]),
    Code::warning("idle-input").about(&["versions", "images"]),
    BAD_IMAGE,
    Code::error("no-controller").binding(),
    NO_ETCD,
    Code::error("unknown-role"),
    EVEN_MEMBERS,
    VERSION_SKEW,
    Code::error("downgrade"),
    Code::error("skipped-minor"),
    UNSAFE_UPGRADE,
    Code::warning("version-behind").about(&["kubernetes_version"]),
    Code::error("unknown-setting"),
    DUPLICATE_NAME,
    DUPLICATE_MAC,
    DUPLICATE_ADDRESS,
    RANGE_OVERLAP,
    POD_RANGE_SIZE,
    Code::error("invalid-name"),
    BARE_NAME,
    CERT_NAMES,
    CERT_USAGE,
    CERT_ISSUER,
    KEY_MISMATCH,
    UNUSABLE_CA,
    BAD_BUNDLE,
    CA_CONSTRAINTS,
    Code::error("shared-ca"),
    OUTLIVES_CA,
    SRV_MEMBERS,
    SRV_TARGET,
    Code::error("etcd-quorum").binding(),
    Code::warning("etcd-downtime"),
    ETCD_DATA_LOSS,
    Code::warning("etcd-stranger"),
    SECRET_IN_USER_DATA,
    Code::error("user-data-size").binding(),
    Code::error("dns-set-conflict"),
    Code::error("matchbox-group-tie").binding(),
    UNVERIFIED_HOST_KEY,
    HOST_KEY_MISMATCH,
    UNWIPED_HOST,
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
