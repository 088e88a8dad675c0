variable "maintenance" {
  description = "What `kprov reboot` and `kprov patch` do in each node's turn. Your steps in `before` follow the drain, and those in `after` precede the uncordon. Each is an `sh` script that runs on the node, or with `local` beside kprov, and with `roles` only for nodes that have one of them. `boot_timeout` is how long a node has to come back; it and each step's `timeout` default to the cluster's. `install_timeout` bounds a node's updates."
  change      = "in-place"
  type = object({
    before          = optional(list(object({ name = string, command = string, local = optional(bool, false), roles = optional(list(string)), timeout = optional(string) })), [])
    after           = optional(list(object({ name = string, command = string, local = optional(bool, false), roles = optional(list(string)), timeout = optional(string) })), [])
    boot_timeout    = optional(string)
    install_timeout = optional(string, "1h")
  })
  default  = {}
  nullable = false

  validation {
    condition     = alltrue([for step in concat(var.maintenance.before, var.maintenance.after) : can(regex("^[^[:cntrl:]]+$", trimspace(step.name))) && can(regex("^[^\\x00]+$", trimspace(step.command)))])
    error_message = "Give each step of maintenance a name of one line, and a command."
  }

  validation {
    condition     = alltrue([for step in concat(var.maintenance.before, var.maintenance.after) : step.roles == null ? true : length(step.roles) > 0 && length(setsubtract(step.roles, ["etcd", "controller", "worker"])) == 0])
    error_message = "The roles of a step are one or more of \"etcd\", \"controller\" and \"worker\". Leave them out to run it for every node."
    suggest       = { given = flatten([for step in concat(var.maintenance.before, var.maintenance.after) : coalesce(step.roles, [])]), among = ["etcd", "controller", "worker"] }
  }

  validation {
    condition     = alltrue([for time in concat([var.maintenance.boot_timeout, var.maintenance.install_timeout], var.maintenance.before[*].timeout, var.maintenance.after[*].timeout) : time == null || can(regex("^([0-9]+[hms])+$", time))])
    error_message = "Write each timeout of maintenance as a duration, such as \"90s\" or \"20m\"."
  }
}
