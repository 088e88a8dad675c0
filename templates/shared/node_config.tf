variable "node_config" {
  description = "Settings of every node's operating system. A pool's and a node's own add to these."
  change      = "rolling"
  type = object({
    #include node_config.hcl
  })
  default  = {}
  nullable = false
}
