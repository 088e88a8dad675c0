# What "healthy" means for this cluster, and the last gate.

locals {
  etcd_writes = "etcd of ${var.name} taking writes"
  pod_paths   = "the ways between the pods of ${var.name}"

  # The lowest first, so that a report names the cause.
  node_units = {
    for name, node in local.kubelets : name => concat(
      contains(node.roles, "etcd") && contains(node.roles, "controller") ? ["etcd.service"] : [],
      ["containerd.service"],
      local.routed ? ["pod-routes.service"] : [],
      contains(node.roles, "controller") ? [for program, _ in local.components : "${program}.service"] : [],
      ["kubelet.service"],
      var.kube_proxy ? ["kube-proxy.service"] : [],
    )
  }

  leases = [
    for program in ["kube-controller-manager", "kube-scheduler"] : join("/", [
      coalesce(lookup(local.extra_flags[program], "leader-elect-resource-namespace", null), "kube-system"),
      coalesce(lookup(local.extra_flags[program], "leader-elect-resource-name", null), program),
    ]) if !contains(["false", "f", "0"], lower(coalesce(lookup(local.extra_flags[program], "leader-elect", null), "true")))
  ]

  pod_resolver = try(regex("[^, ]+", local.extra_flags.kubelet.cluster-dns), local.kubelet_settings.clusterDNS[0], local.cluster_dns)
  # An adopted cluster may have no DNS Service to send traffic to.
  sends_traffic = local.has_network && try(local.adoption.has_dns, true)
  own_network   = local.pod_network == "none" && local.sends_traffic
  probe_image   = lookup(var.images, "pause", try(coalesce(local.adoption.pause), local.images.pause))
  probe_label   = "kprov-probe"
}

# Other networks' plugins attach only pods that the API knows. Every node that runs pods has this image.
resource "kubernetes_manifests" "probe" {
  count = local.own_network ? 1 : 0

  cluster  = kubernetes_cluster.this.id
  yaml     = templatefile("${path.module}/manifests/probe.yaml.tera", { image = local.probe_image, label = local.probe_label })
  wait     = false
  needs    = [local.kubernetes_api, local.ready_nodes]
  provides = [local.pod_paths]
  timeout  = var.timeout
}

resource "kubernetes_health" "this" {
  cluster        = kubernetes_cluster.this.id
  nodes          = values(local.node_names)
  dns_address    = local.sends_traffic ? local.pod_resolver : null
  cluster_domain = var.cluster_domain
  cni_config     = lookup({ routed = local.cni_config, flannel = "/etc/cni/net.d/10-flannel.conflist" }, local.pod_network, null)
  cni_directory  = local.cni_directory
  from_hosts     = local.adopted ? true : null
  probe_pods     = local.own_network ? "k8s-app=${local.probe_label}" : null
  timeout        = var.timeout

  api_name         = var.api_name
  former_api_names = local.former_api_names

  watches = concat(
    [local.etcd_writes, local.ready_nodes, local.pod_paths, local.administrators, "cluster DNS of ${var.name}"],
    [for name, _ in var.addons : "add-on ${name} of ${var.name}"],
  )
}
