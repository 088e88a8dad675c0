# Five machines on Google Compute Engine, in a network of their own with a private DNS zone.
# Log in with `gcloud auth application-default login`, and run `kprov init` first.

terraform {
  required_providers {
    google = { source = "hashicorp/google", version = "~> 7.0" }
  }
}

variable "project" {
  description = "The ID of the Google Cloud project."
  type        = string
}

variable "admin_ranges" {
  description = "The addresses that may reach SSH and the Kubernetes API."
  type        = list(string)
  default     = ["203.0.113.0/24"]
}

provider "google" {
  project = var.project
  region  = "europe-west1"
}

locals {
  domain = "k8s.example.com"
  nodes = {
    cp1 = { roles = ["etcd", "controller"], zone = "b", address = "10.10.0.11" }
    cp2 = { roles = ["etcd", "controller"], zone = "c", address = "10.10.0.12" }
    cp3 = { roles = ["etcd", "controller"], zone = "d", address = "10.10.0.13" }
    w1  = { roles = ["worker"], zone = "b", address = "10.10.0.21" }
    w2  = { roles = ["worker"], zone = "c", address = "10.10.0.22" }
  }
  controllers = [for name, node in local.nodes : name if contains(node.roles, "controller")]
  records = merge(
    { for name, node in local.nodes : name => [node.address] },
    { prod-api = [for name in local.controllers : local.nodes[name].address] },
  )
}

resource "google_compute_network" "this" {
  name                    = "prod"
  auto_create_subnetworks = false
}

resource "google_compute_subnetwork" "this" {
  name          = "prod"
  network       = google_compute_network.this.id
  ip_cidr_range = "10.10.0.0/24"
}

resource "google_compute_firewall" "nodes" {
  name          = "prod-nodes"
  network       = google_compute_network.this.id
  source_ranges = [google_compute_subnetwork.this.ip_cidr_range]
  allow {
    protocol = "all"
  }
}

resource "google_compute_firewall" "admins" {
  name          = "prod-admins"
  network       = google_compute_network.this.id
  source_ranges = var.admin_ranges
  allow {
    protocol = "tcp"
    ports    = ["22", "6443"]
  }
}

resource "google_dns_managed_zone" "this" {
  name       = "prod"
  dns_name   = "${local.domain}."
  visibility = "private"
  private_visibility_config {
    networks {
      network_url = google_compute_network.this.id
    }
  }
}

resource "google_dns_record_set" "this" {
  for_each = local.records

  managed_zone = google_dns_managed_zone.this.name
  name         = "${each.key}.${local.domain}."
  type         = "A"
  ttl          = 30
  rrdatas      = each.value
}

# It outlives the machine, so SSH and the kubeconfig keep their address through a replacement.
resource "google_compute_address" "node" {
  for_each = local.nodes

  name = "prod-${each.key}"
}

resource "tls_private_key" "ssh" {
  algorithm = "ED25519"
}

resource "google_compute_instance" "node" {
  for_each = local.nodes

  name                      = "prod-${each.key}"
  zone                      = "europe-west1-${each.value.zone}"
  machine_type              = "e2-standard-2"
  allow_stopping_for_update = true
  metadata                  = { ssh-keys = "kprov:${trimspace(tls_private_key.ssh.public_key_openssh)}" }

  # Another image replaces the machines, one at a time.
  boot_disk {
    initialize_params {
      image = "debian-cloud/debian-12"
      size  = 50
    }
  }
  network_interface {
    subnetwork = google_compute_subnetwork.this.id
    network_ip = each.value.address
    access_config {
      nat_ip = google_compute_address.node[each.key].address
    }
  }

  depends_on = [google_compute_firewall.nodes, google_compute_firewall.admins, google_dns_record_set.this]
}

module "cluster" {
  source             = "kprov/hosts"
  name               = "prod"
  domain             = local.domain
  kubernetes_version = "1.34.3"
  api_extra_names    = [for name in local.controllers : google_compute_address.node[name].address]

  # A Google network drops packets from pods' addresses, so they go through a tunnel.
  pod_network = "flannel"

  nodes = { for name, node in local.nodes : name => { roles = node.roles, address = node.address } }
  machines = {
    for name, vm in google_compute_instance.node : name => {
      id          = vm.id
      ssh_address = google_compute_address.node[name].address
      reboots_for = ["machine_type", "min_cpu_platform", "service_account", "shielded_instance_config", "network_interface"]
    }
  }

  ssh = { user = "kprov", private_key = tls_private_key.ssh.private_key_openssh, sudo = true }

  # Apply stops at each new machine, so that the next plan can show you its SSH host key.
  # This accepts the key at first contact instead:
  # waive = ["unverified-host-key"]
}

# kprov output -raw kubeconfig > kubeconfig
# The API's name resolves only inside the network, so this kubeconfig has cp1's public address.
output "kubeconfig" {
  value     = replace(module.cluster.kubeconfig, "prod-api.${local.domain}", google_compute_address.node["cp1"].address)
  sensitive = true
}
