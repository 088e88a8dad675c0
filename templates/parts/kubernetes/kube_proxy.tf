# kube-proxy, or the proof that the pod network does its work.

locals {
  proxied_nodes = { for name, node in local.kubelets : name => node if var.kube_proxy }

  # The clean-up also fails for a mode or a family of addresses that the kernel lacks, so the rules are the judge.
  drop_proxy_rules = <<-EOT
    [ -x ${local.bin}/kube-proxy ] || exit 0
    [ ! -e /etc/systemd/system/kube-proxy.service ] || systemctl stop kube-proxy.service || ! systemctl is-active kube-proxy.service
    ${local.bin}/kube-proxy --cleanup || true
    ! iptables-save -t nat | grep -m 1 '^-A KUBE-SERVICES .* -j KUBE-SVC-'
  EOT

  proxy_flags = {
    kubeconfig   = "${local.etc}/kube-proxy.conf"
    cluster-cidr = local.pod_cidr
    proxy-mode   = "iptables" # Its default is to change.
  }
  proxy_inputs = ["${local.bin}/kube-proxy", "${local.etc}/kube-proxy.conf", local.authority_files.kubernetes, local.cert.kube-proxy, local.key.kube-proxy]

  # A file of the user's own may put the metrics anywhere. The traffic check still covers kube-proxy then.
  proxy_address = lookup(local.extra_flags.kube-proxy, "metrics-bind-address", null)
  proxy_metrics = (
    !var.kube_proxy || local.proxy_address == "" || lookup(local.extra_flags.kube-proxy, "config", null) != null ? null :
    "${coalesce(local.proxy_address, "127.0.0.1")}${can(regex(":[0-9]+$", local.proxy_address)) ? "" : ":10249"}"
  )
}

data "stored_values" "proxy" {
  for_each = { services = "host_service.kube_proxy", rules = "host_command.proxy_rules" }

  resource  = each.value
  attribute = "host"
}

# Rules that kube-proxy left behind would go on sending traffic to pods that are gone. Nodes without it have this too, so
# that turning it off is an update: that comes in the node's turn, and before its gates, which a deletion would not.
resource "host_command" "proxy_rules" {
  for_each = local.kubelets

  host            = var.hosts[each.key]
  command         = var.kube_proxy ? "true" : local.drop_proxy_rules
  destroy_command = local.drop_proxy_rules
  needs           = compact(["room for pods on ${each.value.fqdn}", var.kube_proxy ? "file ${local.bin}/kube-proxy on ${each.value.fqdn}" : ""])
  provides        = ["kube-proxy's rules on ${each.value.fqdn}"]
  timeout         = var.timeout

  lifecycle {
    precondition {
      condition     = var.kube_proxy || can(data.stored_values.proxy["rules"].values[each.key]) || !can(data.stored_values.proxy["services"].values[each.key])
      error_message = "State lacks the step that takes kube-proxy off ${each.key} in its turn. Apply once without kube_proxy = false, and then set it."
    }
  }
}

resource "host_service" "kube_proxy" {
  for_each = local.proxied_nodes

  host       = var.hosts[each.key]
  name       = "kube-proxy.service"
  files      = local.proxy_inputs
  flag_files = local.flag_files.kube-proxy
  watches    = ["room for pods on ${each.value.fqdn}"]
  needs      = ["service kubelet.service on ${each.value.fqdn}", "kube-proxy's rules on ${each.value.fqdn}"]
  timeout    = var.timeout

  unit = templatefile("${path.module}/units/daemon.service.tera", {
    description = "Kubernetes Service proxy"
    after       = ["kubelet.service"]
    settings    = [local.prompt_failover]
    program     = "${local.bin}/kube-proxy"
    arguments   = local.arguments.kube-proxy[each.key]
  })
}

# This halts a rollout at the first node that is left with no Services.
resource "gate_tcp" "services" {
  for_each = { for name, node in local.kubelets : name => node if !var.kube_proxy && local.has_network }

  host    = var.hosts[each.key]
  address = "${cidrhost(var.service_cidr, 1)}:443"
  needs   = concat(local.network_addons, ["service kubelet.service on ${each.value.fqdn}", "kube-proxy's rules on ${each.value.fqdn}"])
  timeout = var.timeout
}
