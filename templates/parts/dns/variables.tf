variable "zone" {
  description = "Where to write the records: an RFC 2136 server or a zone file. Null writes none."
  change      = "in-place"
  type = object({
    name       = string
    server     = optional(string)
    port       = optional(number)
    tsig       = optional(object({ name = string, algorithm = optional(string), secret = string }))
    file       = optional(string)
    via        = optional(list(string))
    machine_id = optional(string)
  })
  default = null
}

variable "enabled" {
  description = "Whether there is a zone. It is separate so that the zone's settings may be unknown at plan time."
  change      = "in-place"
  type        = bool
}

variable "ttl" {
  description = "The records' time to live, in seconds."
  change      = "in-place"
  type        = number
  default     = 30
  nullable    = false
}

variable "nodes" {
  description = "The nodes output of kprov/topology."
  change      = "in-place"
  type        = any
}

variable "addresses" {
  description = "Each node's IPv4 address, by name."
  change      = "in-place"
  type        = map(string)
}

variable "api_name" {
  description = "The name to point at every controller. Null when it belongs to a load balancer."
  change      = "in-place"
  type        = string
  default     = null
}

variable "api_names" {
  description = "In place of api_name, the api_names output of kprov/kubernetes, which keeps an old name while nodes use it."
  change      = "in-place"
  type        = map(string)
  default     = {}
  nullable    = false
}

variable "etcd_name" {
  description = "The domain for etcd's SRV records. Null when etcd uses a static list."
  change      = "in-place"
  type        = string
  default     = null
}
