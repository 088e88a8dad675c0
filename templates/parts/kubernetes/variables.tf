# What a platform hands over. Hosts and addresses are apart from nodes because they may come from
# machines, and lists that cover several nodes must not wait for any of them.

variable "nodes" {
  description = "The nodes output of kprov/topology."
  change      = "rolling"
  type = map(object({
    #include node.hcl

    fqdn    = string
    arch    = string
    rollout = any

    pool_node_config = optional(object({
      #include node_config.hcl
    }))
  }))
}

variable "hosts" {
  description = "The ID of each node's ssh_host, by name. The host's name must be the node's FQDN."
  change      = "rolling"
  type        = map(string)
}

variable "addresses" {
  description = "Each node's IPv4 address, by name, or null where only its DNS name is known."
  change      = "rolling"
  type        = map(string)
}

variable "etcd_name" {
  description = "The domain under which etcd looks for SRV records."
  change      = "rolling"
  type        = string
}

variable "platform" {
  description = "The platform's own settings, and its defaults for inputs of the same name."
  change      = "rolling"
  type = object({
    # No address comes from a machine, so pod routes may name addresses in place of DNS names.
    static_addresses = optional(bool, false)

    # The ranges that nodes' addresses are in, where the configuration says.
    node_ranges = optional(list(string), [])
    # Someone else keeps the DNS records, so names must resolve before kprov begins.
    external_dns = optional(bool, false)

    # The platform's network routes each node's pod range to it, so nodes need no routes of their own.
    routes_pods = optional(bool, false)
    # The API's URL for the kubeconfig and for kprov, if it isn't api_name, and the names in it.
    api_url   = optional(string)
    api_names = optional(list(string), [])
    # The port at api_name, and that of a proxy on each worker's loopback, which workers then use.
    api_port       = optional(number, 6443)
    api_proxy_port = optional(number)
    # The nodes that have a name of their own in Kubernetes.
    node_names = optional(map(string), {})
    # kprov reaches the API through the controllers' SSH.
    tunnel = optional(bool, true)

    # Its machines have an AWS role, which their metadata service gives credentials for.
    instance_role = optional(bool, false)

    # What the user gives machines for their first boot. A file that it names counts as delivered.
    first_boot_text = optional(string, "")

    # Whom kprov logs in as on each node, where that is not `core`.
    ssh_users = optional(map(string), {})

    # Its machines run Flatcar.
    flatcar = optional(bool, false)

    container_runtime = optional(string, "delivered")
    cni_plugins       = optional(string, "delivered")
    pod_network       = optional(string, "routed")
    versions          = optional(map(string), {})
    images            = optional(map(string), {})
    kubeadm           = optional(object({ image_repository = optional(string), image_directory = optional(string) }), {})
    flags             = optional(map(map(string)), {})
    kubelet_config    = optional(any, {})
    waive             = optional(list(string), [])
  })
  default = {}
}
