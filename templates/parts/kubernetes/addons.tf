# What runs in the cluster.

resource "kubernetes_manifests" "rbac" {
  cluster  = kubernetes_cluster.this.id
  yaml     = templatefile("${path.module}/manifests/rbac.yaml.tera", { admin_group = local.admin_group })
  needs    = [local.kubernetes_api]
  provides = [local.administrators]
  timeout  = var.timeout
}

resource "kubernetes_manifests" "coredns" {
  cluster  = kubernetes_cluster.this.id
  wait     = local.has_network
  needs    = [local.kubernetes_api, local.ready_nodes]
  provides = ["cluster DNS of ${var.name}"]
  timeout  = var.timeout

  # An adopted cluster has its own.
  yaml = local.adopted ? "" : templatefile("${path.module}/manifests/coredns.yaml.tera", {
    image          = local.images.coredns
    address        = local.cluster_dns
    cluster_domain = var.cluster_domain
    trust          = local.trust_digest
  })
}

locals {
  addon_files = {
    for name, addon in var.addons : name => (
      addon.path == null ? [] :
      length(regexall("(?i)\\.(ya?ml|json)$", addon.path)) > 0 ? [addon.path] :
      [for file in sort(fileset(addon.path, "**")) : "${addon.path}/${file}" if length(regexall("(?i)\\.(ya?ml|json)$", file)) > 0]
    )
  }

  network_addons = [for name, addon in var.addons : "add-on ${name} of ${var.name}" if addon.pod_network]
  has_network    = local.pod_network != "none" || length(local.network_addons) > 0 || local.adopted
}

resource "kubernetes_manifests" "addon" {
  for_each = var.addons

  cluster   = kubernetes_cluster.this.id
  namespace = each.value.namespace
  wait      = each.value.wait
  provides  = ["add-on ${each.key} of ${var.name}"]
  timeout   = var.timeout

  # Nodes wait for the pod network, and everything else waits for nodes and cluster DNS.
  needs = concat(
    [each.value.pod_network ? local.kubernetes_api : "cluster DNS of ${var.name}"],
    [for name in each.value.after : "add-on ${name} of ${var.name}"],
  )

  yaml = join("\n---\n", concat(
    [each.value.create_namespace ? yamlencode({ apiVersion = "v1", kind = "Namespace", metadata = { name = each.value.namespace } }) : ""],
    [for path in local.addon_files[each.key] : "# Source: ${jsonencode(path)}\n${trimprefix(file(path), "\ufeff")}"],
    each.value.yaml == null ? [] : ["# Source: its `yaml`\n${trimprefix(each.value.yaml, "\ufeff")}"],
  ))

  lifecycle {
    precondition {
      condition     = each.value.path == null || length(local.addon_files[each.key]) > 0
      error_message = "The path of the add-on ${each.key} holds no .yaml, .yml or .json file. Give a manifest or a folder of them, relative to the root module."
    }
  }
}
