# Five virtual machines on Proxmox VE, cloned from a cloud-init template of a systemd Linux.
# Set PROXMOX_VE_ENDPOINT and PROXMOX_VE_API_TOKEN, and run `kprov init` first.

terraform {
  required_providers {
    proxmox = { source = "bpg/proxmox", version = "~> 0.70" }
  }
}

variable "tsig_secret" {
  description = "The secret of the TSIG key that may update the zone. Set it in TF_VAR_tsig_secret."
  type        = string
  sensitive   = true
}

locals {
  # No two etcd members share a Proxmox host.
  nodes = {
    cp1 = { roles = ["etcd", "controller"], host = "pve1", address = "192.0.2.11", memory = 4096 }
    cp2 = { roles = ["etcd", "controller"], host = "pve2", address = "192.0.2.12", memory = 4096 }
    cp3 = { roles = ["etcd", "controller"], host = "pve3", address = "192.0.2.13", memory = 4096 }
    w1  = { roles = ["worker"], host = "pve1", address = "192.0.2.21", memory = 8192 }
    w2  = { roles = ["worker"], host = "pve2", address = "192.0.2.22", memory = 8192 }
  }
}

resource "tls_private_key" "ssh" {
  algorithm = "ED25519"
}

resource "proxmox_virtual_environment_vm" "node" {
  for_each = local.nodes

  name            = each.key
  node_name       = each.value.host
  stop_on_destroy = true

  # Another template replaces the machines, one at a time.
  clone {
    node_name = "pve1"
    vm_id     = 9000
  }
  cpu {
    cores = 2
  }
  memory {
    dedicated = each.value.memory
  }
  initialization {
    dns {
      servers = ["192.0.2.53"]
    }
    ip_config {
      ipv4 {
        address = "${each.value.address}/24"
        gateway = "192.0.2.1"
      }
    }
    user_account {
      username = "kprov"
      keys     = [trimspace(tls_private_key.ssh.public_key_openssh)]
    }
  }
}

module "cluster" {
  source             = "kprov/hosts"
  name               = "prod"
  domain             = "k8s.example.com"
  kubernetes_version = "1.34.3"

  nodes = { for name, node in local.nodes : name => { roles = node.roles, address = node.address } }
  machines = {
    for name, vm in proxmox_virtual_environment_vm.node :
    name => { id = vm.id, reboots_for = ["cpu", "memory", "disk", "initialization", "network_device", "node_name"] }
  }

  ssh = { user = "kprov", private_key = tls_private_key.ssh.private_key_openssh, sudo = true }

  # Apply stops at each new machine, so that the next plan can show you its SSH host key.
  # On a network that you trust, this accepts the key at first contact instead:
  # waive = ["unverified-host-key"]

  dns = {
    server = "192.0.2.53"
    tsig   = { name = "kprov", algorithm = "hmac-sha256", secret = var.tsig_secret }
  }
}

# kprov output -raw kubeconfig > kubeconfig
output "kubeconfig" {
  value     = module.cluster.kubeconfig
  sensitive = true
}
