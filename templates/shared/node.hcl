roles  = set(string)
labels = optional(map(string))
taints = optional(list(string))
