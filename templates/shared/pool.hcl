count              = optional(number)
roles              = optional(set(string), ["worker"])
labels             = optional(map(string), {})
taints             = optional(list(string), [])
kubernetes_version = optional(string)
kubelet_config     = optional(any, {})
max_unavailable    = optional(number)
max_surge          = optional(number, 0)

node_config = optional(object({
  #include node_config.hcl
}))
