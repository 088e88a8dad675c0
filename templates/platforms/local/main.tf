# A cluster on this machine: systemd containers on a bridge, with their own DNS server.

variable "nodes" {
  description = "The nodes, by name."
  change      = "rolling"
  type = map(object({
    #include node.hcl
  }))
  default  = {}
  nullable = false
}

variable "network_cidr" {
  description = "The IPv4 range of the nodes' bridge. Null picks a free /24, which holds 253 nodes."
  change      = "fixed"
  type        = string
  default     = null

  validation {
    condition     = var.network_cidr == null || can(cidrnetmask(var.network_cidr))
    error_message = "network_cidr must be an IPv4 range, such as \"10.77.0.0/24\"."
  }
}

variable "nat" {
  description = "Give the nodes a route out through this machine, so that they can pull images."
  change      = "in-place"
  type        = bool
  default     = false
  nullable    = false
}

locals {
  # A spare keeps its address between rollouts, since the other nodes keep a route to it.
  addressed    = keys(merge(local.nodes, module.pools.spares))
  network_cidr = var.network_cidr == null && length(local.addressed) > 253 ? "10.78.0.0/16" : var.network_cidr

  # The first address after the network's own is the gateway's.
  addresses = { for name in local.addressed : name => cidrhost(lab_network.this.cidr, stable_index.addresses.indexes[name] + 2) }

  writes_api_records = true

  platform = {
    static_addresses = true
    api_url          = lab_network.this.api_endpoint
    api_names        = [lab_network.this.api_address]
    node_ranges      = compact([local.network_cidr])
    tunnel           = false

    # Nodes have no route out, so programs and images are those that `kprov prepare-lab` took from Debian and conda-forge.
    container_runtime = "system"
    cni_plugins       = "system"
    versions          = { etcd = "3.5.16", crictl = "1.34.0", age = "1.1.1" }
    images            = { pause = data.lab_image.node.pause_image, coredns = data.lab_image.node.coredns_image }
    kubeadm           = { image_repository = "localhost", image_directory = "${dirname(data.lab_image.node.path)}/control-plane" }

    # The size of the connection table is a setting of the whole machine.
    flags = { kube-proxy = { conntrack-max-per-core = "0" } }

    kubelet_config = {
      # An image that was collected could not be pulled again.
      imageGCHighThresholdPercent = 100
      # A node sees the whole machine's disk, which evicting its pods would not free. This leaves only the limit on memory.
      evictionHard = { "memory.available" = "100Mi" }
    }
  }
}

data "lab_image" "node" {}

resource "lab_network" "this" {
  name     = var.name
  domain   = module.topology.domain
  cidr     = local.network_cidr
  nat      = var.nat
  api_name = endswith(".${module.kubernetes.steady_api_name}", ".${module.topology.domain}") ? module.kubernetes.steady_api_name : null
}

data "stored_values" "network_cidr" {
  resource  = "lab_network.this"
  attribute = "cidr"
}

data "stored_values" "machines" {
  resource  = "lab_machine.node"
  attribute = "name"
}

data "fixed_settings" "network" {
  count = local.network_cidr != null && length(data.stored_values.machines.values) > 0 ? 1 : 0

  cluster = var.name
  settings = [{
    name    = "network_cidr"
    value   = cidrsubnet(local.network_cidr, 0, 0)
    was     = values(data.stored_values.network_cidr.values)
    instead = "Set it back, or leave it out: every node has its address from it. For another range, destroy the lab and make it again."
  }]
}

resource "stable_index" "addresses" {
  keys = local.addressed
  size = pow(2, 32 - tonumber(split("/", coalesce(local.network_cidr, "/24"))[1])) - 3

  lifecycle {
    precondition {
      condition     = endswith(".${module.topology.api_name}", ".${module.topology.domain}")
      error_message = "${module.topology.api_name} is outside the lab's zone. Give api_name a name that ends in .${module.topology.domain}."
    }
  }
}

resource "tls_private_key" "ssh" {
  algorithm = "ED25519"
}

resource "lab_machine" "node" {
  for_each = local.nodes

  network = lab_network.this.id
  name    = module.topology.nodes[each.key].fqdn
  address = local.addresses[each.key]
  rollout = module.topology.nodes[each.key].rollout

  ignition = templatefile("${path.module}/ignition.json.tera", { ssh_key = trimspace(tls_private_key.ssh.public_key_openssh) })
}

resource "ssh_host" "node" {
  for_each = local.nodes

  name        = module.topology.nodes[each.key].fqdn
  address     = local.addresses[each.key]
  machine_id  = lab_machine.node[each.key].id
  host_key    = lab_machine.node[each.key].host_key
  user        = "core"
  private_key = tls_private_key.ssh.private_key_openssh
  sudo        = true
  timeout     = var.timeout
}

module "dns" {
  source = "kprov/dns"

  enabled = true
  zone = {
    name       = module.topology.domain
    server     = lab_network.this.dns_server
    port       = lab_network.this.dns_port
    tsig       = lab_network.this.tsig
    machine_id = lab_network.this.id
  }
  ttl = 5

  nodes     = module.topology.nodes
  addresses = local.addresses
  api_names = module.kubernetes.api_names
  etcd_name = var.etcd_discovery == "srv" ? module.topology.etcd_name : null
}
