variable "ssh" {
  description = "How to reach the nodes: `user`, `port`, a `private_key` (its text) or the `agent`, `sudo`, and a `bastion`. They mean what they do on ssh_host."
  change      = "in-place"
  type = object({
    user        = optional(string)
    port        = optional(number)
    private_key = optional(string)
    agent       = optional(bool)
    sudo        = optional(bool)
    bastion = optional(object({
      address     = string
      port        = optional(number)
      user        = optional(string)
      private_key = optional(string)
      host_key    = optional(string)
    }))
  })
  default  = {}
  nullable = false
}
