# The API servers' audit log.

locals {
  audit_policy_file = "${local.etc}/audit-policy.yaml"

  # Whoever says both what is recorded and where it goes decides the rest too: kprov's limits would delete their logs.
  given_audit_flags = nonsensitive(keys(local.spelt_flags.kube-apiserver))
  has_own_audit = (
    contains(local.given_audit_flags, "audit-policy-file") &&
    length(setintersection(local.given_audit_flags, ["audit-log-path", "audit-webhook-config-file"])) > 0
  )

  audit_flags = {
    for flag, value in {
      audit-policy-file   = local.audit_policy_file
      audit-log-path      = "/var/log/kubernetes/audit/audit.log"
      audit-log-maxage    = 30
      audit-log-maxbackup = 10
      audit-log-maxsize   = 100
      audit-log-compress  = true
    } : flag => value if !local.has_own_audit && !contains(local.given_audit_flags, flag)
  }

  audit_log_dir = try(regex("^(/.+)/[^/]+$", merge(local.audit_flags, local.spelt_flags.kube-apiserver).audit-log-path), [])
}

resource "host_file" "audit_policy" {
  for_each = local.controllers

  host    = var.hosts[each.key]
  path    = local.audit_policy_file
  content = file("${path.module}/config/audit-policy.yaml")
  mode    = "0644"
}
