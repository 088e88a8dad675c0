# The pod network.

locals {
  pod_network = coalesce(var.pod_network, var.platform.pod_network)
  routed      = local.pod_network == "routed"

  pod_cidr     = cidrsubnet(var.pod_cidr, 0, 0)
  service_cidr = cidrsubnet(var.service_cidr, 0, 0)
  cluster_dns  = cidrhost(var.service_cidr, 10)
  node_bits    = var.node_prefix_length - tonumber(split("/", var.pod_cidr)[1])

  cni_config   = "/etc/cni/net.d/10-kprov.conflist"
  routed_nodes = { for name, node in local.kubelets : name => node if local.routed }
  pod_ranges   = { for name, _ in local.routed_nodes : name => cidrsubnet(var.pod_cidr, local.node_bits, stable_index.pod_ranges.indexes[name]) }

  # A node's files change only in its turn, and a spare takes pods before that. So the route to each spare is always there.
  routed_spares = { for name, spare in var.spares : name => spare if local.routed && !var.platform.routes_pods }
  route_ends    = merge(local.routed_spares, { for name, node in local.routed_nodes : name => { fqdn = node.fqdn, address = var.addresses[name] } })

  route_targets = { for name, end in local.route_ends : name => var.platform.static_addresses ? coalesce(end.address, end.fqdn) : end.fqdn }

  stored_ranges = jsondecode(lookup(local.stored.ranges, "", "{}"))
  active_spares = [for name, _ in local.routed_spares : name if can(var.nodes[name])]

  # A spare's address moves when its pool's list grows.
  unrouted_spares = [
    for name in local.active_spares : name if !can(local.stored_ranges[name]) ? true :
    length(setsubtract(values(nonsensitive(data.stored_values.spare_route[name].values)), [local.route_targets[name]])) > 0
  ]

  pod_routes = join("", [
    for name, target in local.route_targets :
    "${cidrsubnet(var.pod_cidr, local.node_bits, stable_index.pod_ranges.indexes[name])} ${target}${can(local.routed_spares[name]) ? " spare" : ""}\n"
    if !var.platform.routes_pods
  ])
}

data "stored_values" "spare_route" {
  for_each = toset([for name in local.active_spares : name if can(local.stored_ranges[name])])

  resource  = "host_file.pod_routes"
  attribute = "content"
  pattern   = "(?m)^${replace(cidrsubnet(var.pod_cidr, local.node_bits, local.stored_ranges[each.key]), ".", "\\.")} (\\S+)"
}

resource "stable_index" "pod_ranges" {
  keys = keys(merge(local.routed_spares, local.routed_nodes))
  size = pow(2, max(local.node_bits, 0))

  lifecycle {
    precondition {
      code          = "state-missing"
      condition     = length(local.stored.routed) == 0 || length(local.stored.ranges) > 0
      error_message = format(local.lost_record, "nodes' pod ranges")
    }

    precondition {
      code          = "pool-surge"
      condition     = length(local.unrouted_spares) == 0
      error_message = "This plan drains nodes, and they have no route yet to the spare ${join(", ", local.unrouted_spares)} that would take their pods. Apply the new max_surge or addresses alone first, which restarts nothing, and then the rest."
    }

    postcondition {
      condition     = !local.has_pods || alltrue([for name, index in local.stored_ranges : lookup(self.indexes, name, index) == index])
      error_message = "Replacing this would give running nodes other pod ranges, and cut their pods off. Leave it as it is."
    }

    precondition {
      code          = "pod-range-size"
      condition     = pow(2, local.node_bits) >= length(merge(local.routed_spares, local.kubelets))
      error_message = "pod_cidr ${var.pod_cidr} has room for ${floor(pow(2, local.node_bits))} nodes with a /${var.node_prefix_length} each, but there are ${length(merge(local.routed_spares, local.kubelets))}. Widen pod_cidr, or raise node_prefix_length."
    }

    precondition {
      code          = "range-overlap"
      condition     = !cidrcontains(var.pod_cidr, cidrhost(var.service_cidr, 0)) && !cidrcontains(var.service_cidr, cidrhost(var.pod_cidr, 0))
      error_message = "pod_cidr ${var.pod_cidr} overlaps service_cidr ${var.service_cidr}. Move one of them."
    }

    precondition {
      code = "range-overlap"
      condition = alltrue([
        for pair in setproduct([var.pod_cidr, var.service_cidr], var.platform.node_ranges) :
        !cidrcontains(pair[0], cidrhost(pair[1], 0)) && !cidrcontains(pair[1], cidrhost(pair[0], 0))
      ])
      error_message = "The nodes' network, ${join(" and ", var.platform.node_ranges)}, overlaps pod_cidr ${var.pod_cidr} or service_cidr ${var.service_cidr}. Move that range."
    }
  }
}

resource "host_file" "cni_config" {
  for_each = local.routed_nodes

  host = var.hosts[each.key]
  path = local.cni_config
  mode = "0644"

  content = jsonencode({
    cniVersion = "1.0.0"
    name       = "kprov"
    plugins = [
      {
        type             = "bridge"
        bridge           = "cni0"
        isDefaultGateway = true
        hairpinMode      = true
        ipam             = { type = "host-local", ranges = [[{ subnet = local.pod_ranges[each.key] }]] }
      },
      { type = "portmap", capabilities = { portMappings = true } },
    ]
  })
}

resource "host_file" "pod_routes" {
  for_each = local.routed_nodes

  host    = var.hosts[each.key]
  path    = "${local.etc}/pod-routes"
  content = local.pod_routes
  mode    = "0644"
}

resource "host_service" "pod_routes" {
  for_each = local.routed_nodes

  host         = var.hosts[each.key]
  name         = "pod-routes.service"
  files        = ["${local.bin}/pod-routes"]
  reload_files = ["${local.etc}/pod-routes"]
  needs        = ["programs of ${each.value.fqdn}"]
  watches      = ["room for pods on ${each.value.fqdn}"]
  provides     = [local.pod_paths]
  timeout      = var.timeout

  unit = templatefile("${path.module}/units/pod-routes.service.tera", {
    program   = "${local.bin}/pod-routes"
    routes    = "${local.etc}/pod-routes"
    pod_cidr  = local.pod_cidr
    own_range = local.pod_ranges[each.key]
  })
}

resource "kubernetes_manifests" "flannel" {
  count = local.pod_network == "flannel" ? 1 : 0

  cluster  = kubernetes_cluster.this.id
  needs    = [local.kubernetes_api]
  provides = ["flannel in ${var.name}", local.pod_paths]
  timeout  = var.timeout

  yaml = templatefile("${path.module}/manifests/flannel.yaml.tera", {
    image         = local.images.flannel
    plugin_image  = local.images.flannel-cni-plugin
    cni_directory = local.cni_directory
    trust         = local.trust_digest
    network       = jsonencode({ Network = local.pod_cidr, Backend = { Type = "vxlan" } })
    cni_config = jsonencode({
      cniVersion = "1.0.0"
      name       = "flannel"
      plugins = [
        { type = "flannel", delegate = { hairpinMode = true, isDefaultGateway = true } },
        { type = "portmap", capabilities = { portMappings = true } },
      ]
    })
  })
}
