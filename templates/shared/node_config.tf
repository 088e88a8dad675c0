variable "node_config" {
  description = "Settings of every node's operating system: `sysctls`, `kernel_modules`, `packages`, `files`, `trusted_cas`, `registry_mirrors`, `registry_credentials` and a `proxy`. A pool's and a node's own add to these."
  change      = "rolling"
  type = object({
    #include node_config.hcl
  })
  default  = {}
  nullable = false
}
