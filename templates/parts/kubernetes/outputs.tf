output "kubeconfig" {
  description = "An administrator's kubeconfig."
  sensitive   = true

  value = templatefile("${path.module}/config/kubeconfig.yaml.tera", {
    cluster = var.name
    user    = "${var.name}-admin"
    server  = local.admin_url
    inline  = true
    ca      = base64encode(local.api_trust)
    cert    = base64encode(tls_locally_signed_cert.admin.cert_pem)
    key     = base64encode(local.admin_key)
  })
}

output "api_endpoint" {
  description = "The URL of the Kubernetes API, as the kubeconfig has it."
  value       = local.admin_url
}

output "ca_cert_pem" {
  description = "The certificates that verify the Kubernetes API."
  value       = local.api_trust
}

output "kubernetes_cluster_id" {
  description = "The cluster argument for kubernetes_manifests."
  value       = kubernetes_cluster.this.id
}

output "pod_ranges" {
  description = "Each node's pod range, by name, when the pod network is routed."
  value       = local.pod_ranges
}
