variable "bastion" {
  description = "A jump host for reaching the nodes, as on ssh_host. Without a `private_key`, the SSH agent logs in to it."
  change      = "in-place"
  type = object({
    address     = string
    port        = optional(number)
    user        = optional(string)
    private_key = optional(string)
    host_key    = optional(string)
  })
  default = null
}
