# A cluster on VMware: Flatcar machines that read their Ignition config from guestinfo.

locals {
  addresses = merge({ for name, spare in module.pools.spares : name => spare.address }, {
    for name, node in local.nodes : name => node.address != null ? node.address : vsphere_virtual_machine.node[name].default_ip_address
  })

  # A pool counts even while it has no nodes, so that scaling it changes no other node's routes.
  has_dhcp_pool = var.network == null && anytrue([for pool in var.pools : pool.count != null || pool.max_surge > 0])

  platform = {
    static_addresses  = !local.has_dhcp_pool && alltrue([for node in local.nodes : node.address != null])
    flatcar           = true
    container_runtime = "system"
    external_dns      = var.dns == null
    first_boot_text   = join("\n", concat(var.snippets, flatten([for node in local.nodes : node.snippets])))
    node_ranges       = var.network == null ? [] : distinct([for node in local.nodes : cidrsubnet("${node.address}/${var.network.prefix_length}", 0, 0)])
  }

  datacenter = data.vsphere_datacenter.this.id
  datastores = { for name, node in local.nodes : name => node.datastore != null ? node.datastore : var.placement.datastore }
}

data "vsphere_datacenter" "this" {
  name = var.placement.datacenter
}

data "vsphere_resource_pool" "this" {
  name          = var.placement.cluster != null ? "${var.placement.cluster}/Resources" : var.placement.resource_pool
  datacenter_id = local.datacenter
}

data "vsphere_network" "this" {
  name          = var.placement.port_group
  datacenter_id = local.datacenter
}

data "vsphere_datastore" "node" {
  for_each = local.nodes

  name          = local.datastores[each.key]
  datacenter_id = local.datacenter
}

data "vsphere_host" "node" {
  for_each = { for name, node in local.nodes : name => node.host if node.host != null }

  name          = each.value
  datacenter_id = local.datacenter
}

data "vsphere_virtual_machine" "template" {
  count = var.image.template != null ? 1 : 0

  name          = var.image.template
  datacenter_id = local.datacenter
}

resource "tls_private_key" "ssh" {
  algorithm = "ED25519"
}

module "os" {
  source   = "kprov/flatcar"
  for_each = local.nodes

  fqdn                = module.topology.nodes[each.key].fqdn
  ssh_authorized_keys = [tls_private_key.ssh.public_key_openssh]
  delivered_keys      = var.ssh_authorized_keys
  snippets            = concat(var.snippets, each.value.snippets)
  features            = ["dhcp-by-mac", "local-dns", "guestinfo-host-key"]

  network = var.network == null ? null : {
    address = "${each.value.address}/${var.network.prefix_length}"
    gateway = var.network.gateway
    dns     = var.network.dns
    search  = var.network.search
  }
}

resource "vsphere_virtual_machine" "node" {
  for_each = local.nodes

  name             = "${var.name}-${each.key}"
  folder           = var.placement.folder
  resource_pool_id = data.vsphere_resource_pool.this.id
  datastore_id     = data.vsphere_datastore.node[each.key].id
  host_system_id   = each.value.host == null ? null : data.vsphere_host.node[each.key].id
  num_cpus         = coalesce(each.value.cpus, var.cpus)
  memory           = coalesce(each.value.memory, var.memory)
  enable_disk_uuid = true
  rollout          = module.topology.nodes[each.key].rollout
  provides         = ["boot of ${module.topology.nodes[each.key].fqdn}"]

  wait_for_guest_net_timeout = 0
  wait_for_guest_ip_timeout  = 10
  ignored_guest_ips          = [var.pod_cidr, var.service_cidr, "::/0"]

  ignition_digest = module.os[each.key].digest

  extra_config = {
    "guestinfo.ignition.config.data"          = base64encode(module.os[each.key].ignition)
    "guestinfo.ignition.config.data.encoding" = "base64"
  }

  disk {
    label = "disk0"
    size  = coalesce(each.value.disk_size, var.disk_size)
  }

  network_interface {
    network_id     = data.vsphere_network.this.id
    use_static_mac = each.value.mac != null
    mac_address    = each.value.mac
  }

  dynamic "clone" {
    for_each = data.vsphere_virtual_machine.template
    content {
      template_uuid = clone.value.id
    }
  }

  dynamic "ovf_deploy" {
    for_each = compact([var.image.ova])
    content {
      local_ovf_path = ovf_deploy.value
    }
  }

  lifecycle {
    precondition {
      code          = "duplicate-mac"
      condition     = length(local.mac_rivals[each.key]) == 0 || contains(local.mac_rivals[each.key], each.key)
      error_message = "The mac of ${each.key} still belongs to ${join(", ", local.mac_rivals[each.key])}. Remove that node or change its mac, apply, and then give it to ${each.key}."
    }

    precondition {
      code          = "duplicate-address"
      condition     = length(local.address_rivals[each.key]) == 0 || contains(local.address_rivals[each.key], each.key)
      error_message = "The address of ${each.key} still belongs to ${join(", ", local.address_rivals[each.key])}. Remove that node or change its address, apply, and then give it to ${each.key}."
    }
  }
}

resource "ssh_host" "node" {
  for_each = local.nodes

  name        = module.topology.nodes[each.key].fqdn
  address     = local.addresses[each.key]
  machine_id  = vsphere_virtual_machine.node[each.key].id
  user        = "core"
  private_key = tls_private_key.ssh.private_key_openssh
  agent       = var.bastion == null ? false : var.bastion.private_key == null
  bastion     = var.bastion
  timeout     = var.timeout
}

module "keys" {
  source = "kprov/authorized_keys"

  hosts          = { for name, _ in local.nodes : name => ssh_host.node[name].id }
  own_key        = tls_private_key.ssh.public_key_openssh
  keys           = var.ssh_authorized_keys
  merges_configs = { for name, _ in local.nodes : name => module.os[name].merges_configs }
}
