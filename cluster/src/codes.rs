//! The codes that only the checks and the built-in modules raise. Each has an entry in `docs/reference/checks.md`.

use kprov_contract::Code;

const FLAGS: &[&str] = &["extra_flags"];

pub const EVEN_MEMBERS: Code = Code::warning("even-members").about(&["nodes"]);
pub const VERSION_SKEW: Code = Code::error("version-skew");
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
pub const CA_CONSTRAINTS: Code = Code::error("ca-constraints").about(&["certificate_authorities"]);
pub const OUTLIVES_CA: Code = Code::warning("outlives-ca").about(&["certificates", "certificate_authorities"]);
pub const SRV_MEMBERS: Code = Code::error("srv-members").about(&["etcd_discovery"]);
pub const SRV_TARGET: Code = Code::error("srv-target").about(&["etcd_discovery"]);
pub const SECRET_IN_USER_DATA: Code = Code::error("secret-in-user-data");
pub const UNDRAINABLE: Code = Code::error("undrainable").binding();

pub const ALL: &[Code] = &[
    Code::warning("api-name-moving").about(&["api_name"]),
    Code::warning("idle-input").about(&["versions", "images"]),
    Code::error("no-controller").binding(),
    Code::error("unknown-role"),
    EVEN_MEMBERS,
    VERSION_SKEW,
    Code::warning("version-behind").about(&["kubernetes_version"]),
    Code::error("unknown-setting"),
    Code::error("pool-version").binding().about(&["pools"]),
    Code::error("pool-roles").binding().about(&["pools"]),
    Code::error("pool-surge").binding().about(&["pools"]),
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
    CA_CONSTRAINTS,
    Code::error("shared-ca"),
    OUTLIVES_CA,
    SRV_MEMBERS,
    SRV_TARGET,
    SECRET_IN_USER_DATA,
    UNDRAINABLE,
];

pub const NO_CLUSTER_REMEDY: &str = "use -chdir to go to the cluster's directory; if its state is lost, follow \
    docs/runbooks/lost-state.md; for a new cluster, run `kprov apply` first";
