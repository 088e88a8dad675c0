pool   = optional(string)
roles  = optional(set(string))
labels = optional(map(string))
taints = optional(list(string))

node_config = optional(object({
  #include node_config.hcl
}))
