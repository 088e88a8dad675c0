# A Kubernetes cluster on hosts that a platform has made.
#
# Files, services and gates are ordered by the facts that they provide and need. Whatever lists
# several nodes is a local built from variables, so no node waits for another's machine.

locals {
  etcd_nodes  = { for name, node in var.nodes : name => node if contains(node.roles, "etcd") }
  controllers = { for name, node in var.nodes : name => node if contains(node.roles, "controller") }
  kubelets    = { for name, node in var.nodes : name => node if contains(node.roles, "controller") || contains(node.roles, "worker") }

  node_names = { for name, node in local.kubelets : name => lookup(var.platform.node_names, name, var.qualified_node_names ? node.fqdn : name) }

  # Whether a platform can do without DNS names is its own to judge. A node that has none has its key for an fqdn.
  needs_names   = false
  named_nodes   = { for name, node in var.nodes : name => node if var.domain != null || node.fqdn != name }
  api_is_named  = !can(cidrnetmask("${var.api_name}/32"))
  domain_suffix = var.domain == null ? "" : ".${lower(trimsuffix(var.domain, "."))}"

  api_port = 6443
  api_url  = "https://${var.api_name}:${var.platform.api_port}"

  workers_api_url = var.platform.api_proxy_port == null ? local.api_url : "https://127.0.0.1:${var.platform.api_proxy_port}"

  # The workers that look the API's name up.
  api_name_users = {
    for name, node in local.kubelets : name => node
    if !contains(node.roles, "controller") && local.api_is_named && var.platform.api_proxy_port == null
  }

  etcd_quorum    = "etcd quorum of ${var.name}"
  kubernetes_api = "Kubernetes API of ${var.name}"
  ready_nodes    = "nodes of ${var.name}"
  administrators = "administrators of ${var.name}"

  bin = "/opt/kprov/bin"
  etc = "/etc/kubernetes"
  pki = "/etc/kubernetes/pki"

  images = merge({
    pause              = "registry.k8s.io/pause:${local.default_pause}"
    coredns            = "registry.k8s.io/coredns/coredns:v${local.release.coredns}"
    flannel            = "ghcr.io/flannel-io/flannel:v0.27.4"
    flannel-cni-plugin = "ghcr.io/flannel-io/flannel-cni-plugin:v1.8.0-flannel1"
  }, var.platform.images, var.images)
}
