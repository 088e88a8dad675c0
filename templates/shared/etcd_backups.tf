variable "etcd_backups" {
  description = "Backups of etcd that the cluster takes by itself, on a schedule."
  change      = "in-place"
  type        = object({ every = string })
  default     = null
}
