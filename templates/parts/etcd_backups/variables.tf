#include etcd_backups.tf

variable "cluster" {
  description = "The `id` and `name` of the etcd_cluster."
  change      = "in-place"
  type        = object({ id = string, name = string })
}

variable "nodes" {
  description = "The nodes of etcd's members, by name, each with the facts that its backups need."
  change      = "in-place"
  type        = map(object({ fqdn = string, arch = string, needs = optional(list(string), []) }))
}

variable "hosts" {
  description = "The ID of each node's ssh_host, by name."
  change      = "in-place"
  type        = map(string)
}

variable "paths" {
  description = "Where a node has etcd's data, etcdctl, and the files with which that reaches the node's own member."
  change      = "in-place"
  type        = object({ data = string, etcdctl = string, ca = string, cert = string, key = string })
}

variable "age" {
  description = "The version of age, and where it comes from, as on release_binary."
  change      = "in-place"
  type        = object({ version = string, directory = optional(string), mirror = optional(string) })
}

variable "instance_role" {
  description = "Whether the platform gives its machines an AWS role."
  change      = "in-place"
  type        = bool
  default     = false
}

variable "needs" {
  description = "Facts that must be true before the first backup."
  change      = "in-place"
  type        = list(string)
  default     = []
}

variable "timeout" {
  description = "How long each wait may take."
  change      = "in-place"
  type        = string
  default     = "10m"
}
