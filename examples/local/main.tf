# A real cluster in containers on this Debian machine. Run `sudo kprov prepare-lab` here, then `sudo kprov apply`.

variable "nodes" {
  description = "The nodes, by name. Give etcd nodes of its own to run it apart from the controllers."
  type        = any # The module checks them. An object type here would drop what it does not list.

  default = {
    cp1 = { roles = ["etcd", "controller"] }
    w1  = { roles = ["worker"] }
  }
}

variable "kubernetes_version" {
  description = "The Kubernetes release. Changing it upgrades the cluster."
  type        = string
  default     = "1.34.3"
}

module "cluster" {
  source             = "kprov/local"
  name               = "lab"
  domain             = "lab.example.test"
  kubernetes_version = var.kubernetes_version
  nodes              = var.nodes

  # With nat = true, the nodes have a route out and can pull images.
}

# kprov output -raw kubeconfig > kubeconfig
output "kubeconfig" {
  value     = module.cluster.kubeconfig
  sensitive = true
}
