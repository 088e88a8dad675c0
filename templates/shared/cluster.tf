# The hand-over from a platform to the shared Kubernetes module. Each platform has this file, and
# defines var.nodes, var.pools, ssh_host.node, local.addresses, local.platform, local.machine,
# local.makes_machines and local.needs_names.

module "pools" {
  source = "kprov/pools"

  name                    = var.name
  kubernetes_version      = var.kubernetes_version
  max_unavailable_workers = var.max_unavailable_workers
  makes_machines          = local.makes_machines
  machine                 = local.machine
  nodes                   = var.nodes
  pools                   = var.pools
  pool_names              = keys(var.pools)
}

locals {
  nodes = module.pools.nodes
}

module "topology" {
  source = "kprov/topology"

  name                    = var.name
  domain                  = var.domain
  api_name                = var.api_name
  writes_api_records      = local.writes_api_records
  max_unavailable_workers = var.max_unavailable_workers
  pools                   = module.pools.groups

  nodes = {
    for name, node in local.nodes : name => {
      #forward node.hcl

      fqdn    = try(node.fqdn, null)
      address = try(node.address, null)
      arch    = try(node.arch, null)

      pool_node_config = node.pool_node_config
    }
  }
}

module "kubernetes" {
  source = "kprov/kubernetes"

  nodes     = module.topology.nodes
  hosts     = { for name, _ in local.nodes : name => ssh_host.node[name].id }
  addresses = { for name, _ in local.nodes : name => local.addresses[name] }
  platform  = local.platform
  api_name  = module.topology.api_name
  etcd_name = module.topology.etcd_name

  pools = {
    for name, pool in var.pools : name => {
      kubernetes_version = pool.kubernetes_version
      kubelet_config     = pool.kubelet_config
      node_config        = pool.node_config
      makes_workers      = pool.count != null && contains(pool.roles, "worker")
    }
  }

  spares = {
    for name, _ in module.pools.spares : name => { fqdn = "${name}.${module.topology.domain}", address = try(local.addresses[name], null) }
  }

  name                    = var.name
  domain                  = var.domain
  kubernetes_version      = var.kubernetes_version
  versions                = var.versions
  binaries                = var.binaries
  images                  = var.images
  control_plane           = var.control_plane
  kubeadm                 = var.kubeadm
  container_runtime       = var.container_runtime
  containerd_settings     = var.containerd_settings
  cni_plugins             = var.cni_plugins
  etcd_discovery          = var.etcd_discovery
  api_extra_names         = var.api_extra_names
  qualified_node_names    = var.qualified_node_names
  pod_network             = var.pod_network
  kube_proxy              = var.kube_proxy
  pod_cidr                = var.pod_cidr
  node_prefix_length      = var.node_prefix_length
  service_cidr            = var.service_cidr
  cluster_domain          = var.cluster_domain
  extra_flags             = var.extra_flags
  kubelet_config          = var.kubelet_config
  api_server_files        = var.api_server_files
  node_config             = var.node_config
  etcd_backups            = var.etcd_backups
  maintenance             = var.maintenance
  oidc                    = var.oidc
  addons                  = var.addons
  certificate_authorities = var.certificate_authorities
  certificates            = var.certificates
  timeout                 = var.timeout
}

output "kubeconfig" {
  description = "An administrator's kubeconfig."
  value       = module.kubernetes.kubeconfig
  sensitive   = true
}

output "api_endpoint" {
  description = "The URL of the Kubernetes API, as the kubeconfig has it."
  value       = module.kubernetes.api_endpoint
}

output "ca_cert_pem" {
  description = "The certificates that verify the Kubernetes API."
  value       = module.kubernetes.ca_cert_pem
}

output "kubernetes_cluster_id" {
  description = "The cluster argument for your own kubernetes_manifests."
  value       = module.kubernetes.kubernetes_cluster_id
}

output "nodes" {
  description = "Each node's fqdn, roles, pool and address, and the host argument for your own host resources."
  value = {
    for name, node in module.topology.nodes :
    name => { fqdn = node.fqdn, roles = node.roles, pool = node.pool, address = local.addresses[name], host = ssh_host.node[name].id }
  }
}
