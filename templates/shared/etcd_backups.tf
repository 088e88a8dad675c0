variable "etcd_backups" {
  description = "Backups that etcd's nodes take by themselves: one `every` period, encrypted to the age `recipients`, and stored in a `directory` on the node, in `s3`, or both. Each place keeps the newest `keep`. docs/guides/backups.md has the rest."
  change      = "in-place"
  type = object({
    every      = optional(string, "1h")
    keep       = optional(number, 48)
    recipients = list(string)
    directory  = optional(string)
    s3 = optional(object({
      bucket         = string
      prefix         = optional(string, "")
      region         = optional(string)
      endpoint       = optional(string)
      use_path_style = optional(bool)
      ca_cert_pem    = optional(string)
      access_key     = optional(string)
      secret_key     = optional(string)
      instance_role  = optional(bool)
    }))
  })
  default = null

  validation {
    condition     = var.etcd_backups == null ? true : try(length(var.etcd_backups.recipients) > 0 && alltrue([for key in var.etcd_backups.recipients : key != null]), false)
    error_message = "etcd_backups.recipients needs at least one age public key, and no null: a backup holds the whole cluster, so it is always encrypted. `age-keygen -o backups.key` makes a key, and prints its public half."
  }

  validation {
    condition     = var.etcd_backups == null ? true : !can(regex("(?i)AGE-SECRET-KEY-", join(" ", var.etcd_backups.recipients)))
    error_message = "etcd_backups.recipients holds a secret key, which must never reach the nodes. Give its public half, which starts with age1: `age-keygen -y FILE` prints it."
  }

  validation {
    condition = var.etcd_backups == null ? true : !can(regex("^([0-9]+(\\.[0-9]+)?[dhms])+$", var.etcd_backups.every)) ? false : alltrue([
      for seconds in [sum([for part in regexall("([0-9.]+)([dhms])", var.etcd_backups.every) : tonumber(part[0]) * { d = 86400, h = 3600, m = 60, s = 1 }[part[1]]])] :
      seconds >= 10 && seconds <= 30 * 86400
    ])
    error_message = "etcd_backups.every must be a duration from \"10s\" to \"30d\", such as \"15m\", \"1h\" or \"1h30m\"."
  }

  validation {
    condition     = var.etcd_backups == null ? true : var.etcd_backups.keep >= 1 && var.etcd_backups.keep <= 1000000 && floor(var.etcd_backups.keep) == var.etcd_backups.keep
    error_message = "etcd_backups.keep is how many backups each place keeps, so it must be a whole number from 1 to 1000000."
  }

  validation {
    condition     = var.etcd_backups == null ? true : var.etcd_backups.directory != null || var.etcd_backups.s3 != null
    error_message = "etcd_backups needs a place for the backups. Set `s3 = { bucket = \"NAME\" }`, `directory = \"/var/backups/etcd\"`, or both."
  }

  validation {
    condition     = try(var.etcd_backups.directory, null) == null ? true : can(regex("^(/[^/[:cntrl:]]+)+/?$", var.etcd_backups.directory)) && !can(regex("/\\.\\.?(/|$)", var.etcd_backups.directory))
    error_message = "etcd_backups.directory is on etcd's nodes, and must be a plain absolute path, such as \"/var/backups/etcd\"."
  }

  validation {
    condition = try(var.etcd_backups.directory, null) == null ? true : !can(regex(
      "^/(var/lib/(etcd|kubelet|containerd|cni|kprov/(services|etcd-backup))|var/(run|log/pods|log/containers)|etc/kubernetes|opt/kprov|tmp|run|dev|proc|sys)(/|$)",
      var.etcd_backups.directory,
    ))
    error_message = "etcd_backups.directory is inside etcd's data, or another folder that is emptied with a service or at boot. Choose one of its own, such as \"/var/backups/etcd\"."
  }

  validation {
    condition     = try(var.etcd_backups.s3, null) == null ? true : can(regex("^[A-Za-z0-9][-A-Za-z0-9._]{1,253}[A-Za-z0-9]$", var.etcd_backups.s3.bucket))
    error_message = "etcd_backups.s3.bucket must be a bucket's name alone, such as \"backups\". A folder in it goes in `prefix`."
  }

  validation {
    condition     = try(var.etcd_backups.s3, null) == null ? true : !can(regex("//|(^|/)\\.\\.?(/|$)|[[:cntrl:]]", var.etcd_backups.s3.prefix))
    error_message = "etcd_backups.s3.prefix must be a plain path, such as \"clusters/prod\"."
  }

  validation {
    condition     = try(var.etcd_backups.s3.region, null) == null ? true : can(regex("^[-A-Za-z0-9._]+$", var.etcd_backups.s3.region))
    error_message = "etcd_backups.s3.region must be a region's name, such as \"eu-west-1\"."
  }

  validation {
    condition     = try(var.etcd_backups.s3.endpoint, null) == null ? true : can(regex("^https?://([-A-Za-z0-9._]+|\\[[0-9A-Fa-f:]+\\])(:[0-9]{1,5})?/?$", var.etcd_backups.s3.endpoint))
    error_message = "etcd_backups.s3.endpoint must be an http or https URL with no path and no login, such as \"https://s3.example.com:9000\"."
  }

  validation {
    condition     = try(var.etcd_backups.s3.ca_cert_pem, null) == null ? true : !can(regex("^http:", var.etcd_backups.s3.endpoint))
    error_message = "etcd_backups.s3.ca_cert_pem has nothing to verify at an http endpoint. Use https, or leave it out."
  }

  validation {
    condition = try(var.etcd_backups.s3, null) == null ? true : (var.etcd_backups.s3.access_key == null && var.etcd_backups.s3.secret_key == null) || alltrue([
      for key in [var.etcd_backups.s3.access_key, var.etcd_backups.s3.secret_key] : can(regex("^[^[:cntrl:]]+$", trimspace(key)))
    ])
    error_message = "etcd_backups.s3.access_key and secret_key go together, and each is one line that is not empty. Set both, or neither."
  }

  validation {
    condition     = try(var.etcd_backups.s3.instance_role, null) != true ? true : var.etcd_backups.s3.access_key == null
    error_message = "etcd_backups.s3 has both keys and instance_role. Leave one out."
  }
}
