sysctls          = optional(map(string), {})
kernel_modules   = optional(list(string), [])
packages         = optional(list(string), [])
trusted_cas      = optional(list(string), [])
registry_mirrors = optional(map(list(string)), {})

registry_credentials = optional(map(object({ username = string, password = string })), {})

files = optional(map(object({
  content        = optional(string)
  content_base64 = optional(string)
  mode           = optional(string)
  owner          = optional(string)
  group          = optional(string)
  restarts       = optional(list(string), [])
})), {})

proxy = optional(object({
  http     = optional(string)
  https    = optional(string)
  no_proxy = optional(list(string), [])
  services = optional(list(string), [])
}))
