# A Kubernetes cluster on hosts that a platform has made.
#
# Files, services and gates are ordered by the facts that they provide and need. Whatever lists
# several nodes is a local built from variables, so no node waits for another's machine.

locals {
  etcd_nodes  = { for name, node in var.nodes : name => node if contains(node.roles, "etcd") }
  controllers = { for name, node in var.nodes : name => node if contains(node.roles, "controller") }
  kubelets    = { for name, node in var.nodes : name => node if contains(node.roles, "controller") || contains(node.roles, "worker") }

  node_names = { for name, node in local.kubelets : name => var.qualified_node_names ? node.fqdn : name }

  api_port = 6443
  api_url  = "https://${var.api_name}:${local.api_port}"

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
