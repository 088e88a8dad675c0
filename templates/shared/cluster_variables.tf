# The inputs that every platform shares.

variable "name" {
  description = "The cluster's name. It appears in DNS names, certificates and the kubeconfig."
  change      = "fixed"
  type        = string
  nullable    = false

  validation {
    code          = "invalid-name"
    condition     = can(regex("^[a-z0-9]([-a-z0-9]{0,30}[a-z0-9])?$", var.name))
    error_message = "A cluster's name is up to 32 lower-case letters, digits and inner hyphens, such as \"prod-eu\"."
  }
}

variable "domain" {
  description = "The DNS domain that the nodes are in: the node cp1 is cp1.DOMAIN. Only `kprov/hosts` can do without one, and its nodes then go by their addresses."
  change      = "fixed"
  type        = string
  default     = null

  validation {
    condition     = var.domain != null || !local.needs_names
    error_message = "This platform's nodes find each other by DNS names. Set domain, such as \"k8s.example.com\"."
  }

  validation {
    code          = "invalid-name"
    condition     = var.domain == null || can(regex("^(?i)([a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?\\.)*[a-z]([-a-z0-9]{0,61}[a-z0-9])?\\.?$", var.domain))
    error_message = "The domain must be a DNS name, such as \"k8s.example.com\"."
  }
}

variable "kubernetes_version" {
  description = "The Kubernetes release, such as \"1.34.3\". Changing it upgrades the cluster."
  change      = "rolling"
  type        = string
  nullable    = false

  validation {
    condition     = can(regex("^v?1\\.(3[0-9]|[4-9][0-9])\\.[0-9]+(-[0-9a-z.]+)?$", var.kubernetes_version))
    error_message = "Give a whole version of Kubernetes 1.30 or later, such as \"1.34.3\"."
  }
}

variable "versions" {
  description = "Versions of the other programs, in place of the defaults for kubernetes_version: etcd, containerd, runc and cni-plugins."
  change      = "rolling"
  type        = map(string)
  default     = {}
  nullable    = false

  validation {
    condition     = length(setsubtract(keys(var.versions), ["etcd", "containerd", "runc", "cni-plugins"])) == 0
    error_message = "The keys of versions are etcd, containerd, runc and cni-plugins. Set Kubernetes's own in kubernetes_version."
    suggest       = { given = keys(var.versions), among = ["etcd", "containerd", "runc", "cni-plugins"] }
  }

  validation {
    condition     = alltrue([for version in var.versions : can(regex("^v?[0-9]+\\.[0-9]+\\.[0-9]+(-[0-9a-z.]+)?$", version))])
    error_message = "Give whole versions, such as \"3.5.24\"."
  }
}

variable "binaries" {
  description = "Where programs come from in place of their upstream releases: a local `directory` or a `mirror`, as on release_binary."
  change      = "rolling"
  type        = object({ directory = optional(string), mirror = optional(string) })
  default     = {}
  nullable    = false
}

variable "images" {
  description = "Container images in place of the defaults: pause, coredns, flannel and flannel-cni-plugin."
  change      = "rolling"
  type        = map(string)
  default     = {}
  nullable    = false

  validation {
    condition     = length(setsubtract(keys(var.images), ["pause", "coredns", "flannel", "flannel-cni-plugin"])) == 0
    error_message = "The keys of images are pause, coredns, flannel and flannel-cni-plugin."
    suggest       = { given = keys(var.images), among = ["pause", "coredns", "flannel", "flannel-cni-plugin"] }
  }
}

variable "control_plane" {
  description = "How the API server, controller manager and scheduler run: as \"systemd\" units, or as static pods that \"kubeadm\" writes."
  change      = "fixed"
  type        = string
  default     = "systemd"
  nullable    = false

  validation {
    condition     = contains(["systemd", "kubeadm"], var.control_plane)
    error_message = "Set control_plane to \"systemd\" or \"kubeadm\"."
    suggest       = { given = var.control_plane, among = ["systemd", "kubeadm"] }
  }
}

variable "kubeadm" {
  description = "Where kubeadm's images come from: an `image_repository` in place of registry.k8s.io, and a local `image_directory` of archives to load in place of pulling, each at NAME/VERSION/ARCH/NAME.tar."
  change      = "rolling"
  type        = object({ image_repository = optional(string), image_directory = optional(string) })
  default     = {}
  nullable    = false

  validation {
    condition     = var.kubeadm.image_repository == null ? true : can(regex("^(localhost|[-a-z0-9]+(\\.[-a-z0-9]+)+|[-a-z0-9.]+:[0-9]+)(/[a-z0-9][-a-z0-9._]*)*$", var.kubeadm.image_repository))
    error_message = "kubeadm.image_repository is a registry's host and an optional path, such as \"registry.example.com/k8s\", with no scheme or final slash."
  }
}

variable "container_runtime" {
  description = "\"system\" runs the OS's containerd as the OS configures it, which must be with the systemd cgroup driver, apart from containerd_settings and images.pause; \"delivered\" installs containerd and runc. Null means the platform's choice."
  change      = "fixed"
  type        = string
  default     = null

  validation {
    condition     = var.container_runtime == null ? true : contains(["system", "delivered"], var.container_runtime)
    error_message = "Set container_runtime to \"system\" or \"delivered\"."
    suggest       = { given = var.container_runtime, among = ["system", "delivered"] }
  }
}

variable "containerd_settings" {
  description = "Settings of containerd's CRI plugin, delivered or the system's, nested as in version 2 of its configuration: { max_concurrent_downloads = 6, containerd = { discard_unpacked_layers = true } }."
  change      = "rolling"
  type        = any
  default     = {}
  nullable    = false

  validation {
    condition     = try(alltrue([for key in keys(var.containerd_settings) : can(regex("^[a-z][a-z0-9_]*$", key)) && var.containerd_settings[key] != null]), false)
    error_message = "containerd_settings must be an object of values and further objects under lower-case keys, such as { max_concurrent_downloads = 6 }."
  }
}

variable "cni_plugins" {
  description = "\"system\" if the standard CNI plugins are already in /opt/cni/bin; \"delivered\" installs them. Null means the platform's choice."
  change      = "rolling"
  type        = string
  default     = null

  validation {
    condition     = var.cni_plugins == null ? true : contains(["system", "delivered"], var.cni_plugins)
    error_message = "Set cni_plugins to \"system\" or \"delivered\"."
    suggest       = { given = var.cni_plugins, among = ["system", "delivered"] }
  }
}

variable "etcd_discovery" {
  description = "How etcd's founding members find each other: a \"static\" list, or \"srv\" records under NAME-etcd.DOMAIN."
  change      = "rolling"
  type        = string
  default     = "static"
  nullable    = false

  validation {
    condition     = contains(["static", "srv"], var.etcd_discovery)
    error_message = "Set etcd_discovery to \"static\" or \"srv\"."
    suggest       = { given = var.etcd_discovery, among = ["static", "srv"] }
  }
}

variable "api_name" {
  description = "The DNS name by which nodes reach the Kubernetes API; with `kprov/hosts` it may be an IPv4 address. Null means NAME-api.DOMAIN. A change takes two applies."
  change      = "rolling"
  type        = string
  default     = null

  validation {
    code          = "invalid-name"
    condition     = var.api_name == null ? true : (!local.needs_names && can(cidrnetmask("${var.api_name}/32"))) || can(regex("^(?i)([a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?\\.)*[a-z]([-a-z0-9]{0,61}[a-z0-9])?\\.?$", var.api_name))
    error_message = "api_name must be a DNS name, such as \"api.example.com\", ${local.needs_names ? "" : "or an IPv4 address, "}with no scheme or port."
  }

  validation {
    code          = "bare-name"
    condition     = var.api_name == null ? true : strcontains(trimsuffix(var.api_name, "."), ".")
    error_message = "api_name must be fully qualified, such as \"api.example.com\": pods cannot resolve a bare name."
  }
}

variable "api_extra_names" {
  description = "More DNS names and IP addresses for the API servers' certificates."
  change      = "rolling"
  type        = list(string)
  default     = []
  nullable    = false
}

variable "qualified_node_names" {
  description = "Register nodes in Kubernetes under their FQDNs, and reach kubelets by name. Nodes without an address need this."
  change      = "fixed"
  type        = bool
  default     = false
  nullable    = false
}

variable "max_unavailable_workers" {
  description = "How many workers a rollout may disrupt at once. Controllers and etcd members always go one at a time."
  change      = "in-place"
  type        = number
  default     = 1
  nullable    = false

  validation {
    condition     = var.max_unavailable_workers >= 1 && floor(var.max_unavailable_workers) == var.max_unavailable_workers
    error_message = "Set max_unavailable_workers to a whole number, 1 or more."
  }
}

variable "pod_network" {
  description = "\"routed\" (a bridge and plain routes, for nodes on one subnet), \"flannel\" (VXLAN), or \"none\" to bring your own. Null means the platform's choice."
  change      = "fixed"
  type        = string
  default     = null

  validation {
    condition     = var.pod_network == null ? true : contains(["routed", "flannel", "none"], var.pod_network)
    error_message = "Set pod_network to \"routed\", \"flannel\" or \"none\"."
    suggest       = { given = var.pod_network, among = ["routed", "flannel", "none"] }
  }
}

variable "kube_proxy" {
  description = "Run kube-proxy. Set it to false for a pod network that serves Services itself, such as Cilium, with pod_network = \"none\"."
  change      = "rolling"
  type        = bool
  default     = true
  nullable    = false

  validation {
    condition     = var.kube_proxy || var.pod_network == "none"
    error_message = "kprov's own pod networks serve no Services, so they need kube-proxy. Leave kube_proxy out, or set pod_network = \"none\" and bring a network that replaces it."
  }

  validation {
    condition     = var.kube_proxy || !contains(try(keys(var.extra_flags), []), "kube-proxy")
    error_message = "extra_flags has flags for kube-proxy, which kube_proxy = false turns off. Remove them."
  }
}

variable "pod_cidr" {
  description = "The IPv4 range that pods' addresses come from. The default has room for 1,024 nodes."
  change      = "fixed"
  type        = string
  default     = "10.244.0.0/14"
  nullable    = false

  validation {
    condition     = can(cidrnetmask(var.pod_cidr))
    error_message = "pod_cidr must be an IPv4 range, such as \"10.244.0.0/16\"."
  }
}

variable "node_prefix_length" {
  description = "The prefix length of each node's share of pod_cidr."
  change      = "fixed"
  type        = number
  default     = 24
  nullable    = false

  validation {
    condition     = contains(range(16, 29), var.node_prefix_length)
    error_message = "Set node_prefix_length to a whole number from 16 to 28."
  }
}

variable "service_cidr" {
  description = "The IPv4 range that Services' addresses come from. Its first address is the API's, and its tenth is cluster DNS."
  change      = "fixed"
  type        = string
  default     = "10.96.0.0/16"
  nullable    = false

  validation {
    condition     = can(cidrnetmask(var.service_cidr)) && can(regex("/(1[2-9]|2[0-8])$", var.service_cidr))
    error_message = "service_cidr must be an IPv4 range from /12 to /28, such as \"10.96.0.0/16\"."
  }
}

variable "cluster_domain" {
  description = "The DNS domain of Services."
  change      = "fixed"
  type        = string
  default     = "cluster.local"
  nullable    = false

  validation {
    code          = "invalid-name"
    condition     = can(regex("^([a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?\\.)*[a-z]([-a-z0-9]{0,61}[a-z0-9])?$", var.cluster_domain)) && length(var.cluster_domain) <= 230
    error_message = "cluster_domain must be a lower-case DNS name of up to 230 characters without a final dot, such as \"cluster.local\"."
  }
}

variable "extra_flags" {
  description = "Flags by program, without their dashes: { kube-apiserver = { audit-log-maxage = 30 } }. They override kprov's own, a list repeats one, and null removes one. Those that say where data, identity and keys are, are fixed."
  change      = "rolling"
  type        = any
  default     = {}
  nullable    = false

  validation {
    condition     = can(keys(var.extra_flags)) && can([for flags in var.extra_flags : [keys(flags), [for value in flags : [for one in flatten([value]) : tostring(one)]]]])
    error_message = "extra_flags holds an object of flags for each program, and a flag has one value or a list of them: { kube-apiserver = { v = 2, api-audiences = [\"a\", \"b\"] } }."
  }

  validation {
    condition     = length(setsubtract(keys(var.extra_flags), ["etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler", "kubelet", "kube-proxy"])) == 0
    error_message = "The keys of extra_flags are etcd, kube-apiserver, kube-controller-manager, kube-scheduler, kubelet and kube-proxy."
    suggest       = { given = keys(var.extra_flags), among = ["etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler", "kubelet", "kube-proxy"] }
  }

  validation {
    condition     = alltrue([for flags in var.extra_flags : alltrue([for flag in keys(flags) : can(regex("^[a-z][-a-z0-9_]*$", flag))])])
    error_message = "Write a flag's name without its dashes or value: { audit-log-maxage = 30 }."
  }
}

variable "kubelet_config" {
  description = "Fields of KubeletConfiguration, such as { maxPods = 200 }. Each replaces kprov's field of that name."
  change      = "rolling"
  type        = any
  default     = {}
  nullable    = false

  validation {
    condition     = can(keys(var.kubelet_config))
    error_message = "kubelet_config must be an object, such as { maxPods = 200 }."
  }

  validation {
    condition     = !contains(try(keys(var.kubelet_config), []), "registerWithTaints")
    error_message = "kprov sets registerWithTaints from each node's `taints`. Put them there."
  }

  # The kubelet reads these only after the point at which its trial ends.
  validation {
    condition = alltrue(flatten([
      for field in ["evictionHard", "evictionSoft", "evictionSoftGracePeriod", "evictionMinimumReclaim"] : [
        for signal in try(keys(var.kubelet_config[field]), []) :
        can(regex("^((memory|allocatableMemory|pid)\\.available|(node|image|container)fs\\.(available|inodesFree))$", signal))
      ]
    ]))
    error_message = "kubelet_config names an eviction signal that doesn't exist. Use memory.available or pid.available, or nodefs, imagefs or containerfs with .available or .inodesFree."
    suggest       = { given = flatten([for field, signals in var.kubelet_config : try(keys(signals), []) if startswith(field, "eviction")]), among = concat(["memory.available", "allocatableMemory.available", "pid.available"], formatlist("%sfs.available", ["node", "image", "container"]), formatlist("%sfs.inodesFree", ["node", "image", "container"])) }
  }
}

variable "api_server_files" {
  description = "Files that extra API server flags name, such as an audit policy: name => content. They go in /etc/kubernetes/files, and a change restarts the API servers in turn."
  change      = "rolling"
  type        = map(string)
  default     = {}
  nullable    = false

  validation {
    condition     = alltrue([for name in keys(var.api_server_files) : can(regex("^[A-Za-z0-9][-A-Za-z0-9_.]*$", name))])
    error_message = "The keys of api_server_files are plain file names, such as \"audit-policy.yaml\"."
  }
}

#include node_config.tf

#include etcd_backups.tf

#include maintenance.tf

variable "oidc" {
  description = "An OpenID Connect provider whose tokens the API servers accept. The arguments are the API server's --oidc-* flags, and `ca_cert_pem` verifies the issuer."
  change      = "rolling"
  type = object({
    issuer_url      = string
    client_id       = string
    ca_cert_pem     = optional(string)
    username_claim  = optional(string, "sub")
    username_prefix = optional(string, "oidc:")
    groups_claim    = optional(string, "groups")
    groups_prefix   = optional(string, "oidc:")
  })
  default = null

  validation {
    condition     = var.oidc == null ? true : can(regex("^https://[^/:.?#]+(\\.[^/:.?#]+)*\\.?(:[0-9]+)?(/[^?#]*)?$", var.oidc.issuer_url))
    error_message = "oidc.issuer_url must be an https URL with no query, such as \"https://id.example.com\"."
  }

  validation {
    code          = "bare-name"
    condition     = var.oidc == null ? true : can(regex("^https://[^/:.]+\\.[^/:.]", var.oidc.issuer_url))
    error_message = "oidc.issuer_url must have a fully qualified host, such as \"https://id.example.com\": pods cannot resolve a bare name."
  }
}

variable "addons" {
  description = "What to run in the cluster, by name: `yaml` (text) and a `path` (a file or folder of manifests). Each is applied `after` the add-ons that it lists, and the apply waits for its workloads unless `wait` is false. Nodes wait for one that is the `pod_network`."
  change      = "in-place"
  type = map(object({
    yaml             = optional(string)
    path             = optional(string)
    namespace        = optional(string, "default")
    create_namespace = optional(bool, false)
    after            = optional(list(string), [])
    wait             = optional(bool, true)
    pod_network      = optional(bool, false)
  }))
  default  = {}
  nullable = false

  validation {
    condition     = alltrue([for addon in var.addons : addon.yaml != null || addon.path != null])
    error_message = "An add-on has nothing to apply. Give it yaml or a path."
  }

  validation {
    condition     = alltrue([for name, addon in var.addons : alltrue([for other in addon.after : other != name && contains(keys(var.addons), other)])])
    error_message = "An add-on's after must list the names of other add-ons."
    suggest       = { given = flatten([for addon in var.addons : addon.after]), among = keys(var.addons) }
  }

  validation {
    condition     = alltrue([for addon in var.addons : addon.create_namespace ? !contains(["default", "kube-system", "kube-public"], addon.namespace) : true])
    error_message = "create_namespace is for a namespace of the add-on's own, which is deleted with it. Set namespace, or leave it out."
  }
}

variable "certificate_authorities" {
  description = "Your own CAs in place of generated ones, under the keys kubernetes, etcd and front-proxy. Only `kprov rotate` changes one."
  change      = "fixed"
  type        = map(object({ cert_pem = string, key_pem = string }))
  default     = {}
  nullable    = false
  sensitive   = true

  validation {
    condition     = length(setsubtract(keys(var.certificate_authorities), ["kubernetes", "etcd", "front-proxy"])) == 0
    error_message = "The keys of certificate_authorities are kubernetes, etcd and front-proxy."
    suggest       = { given = nonsensitive(keys(var.certificate_authorities)), among = ["kubernetes", "etcd", "front-proxy"] }
  }
}

variable "certificates" {
  description = "How long certificates last, and how long before it expires an apply renews one, in hours. The defaults are a year and 90 days, and ten years for a generated CA. New values hold from the next renewal or `kprov rotate ca`."
  change      = "rolling"
  type = object({
    validity_hours    = optional(number, 8760)
    renewal_hours     = optional(number, 2160)
    ca_validity_hours = optional(number, 87600)
  })
  default  = {}
  nullable = false

  validation {
    condition     = var.certificates.renewal_hours >= 0 && var.certificates.renewal_hours < var.certificates.validity_hours
    error_message = "certificates.renewal_hours must be from 0 to less than validity_hours, or every apply would renew every certificate."
  }
}

variable "timeout" {
  description = "How long each wait may take, such as for etcd's quorum or for a node to be Ready."
  change      = "in-place"
  type        = string
  default     = "10m"
  nullable    = false

  validation {
    condition     = can(regex("^([0-9]+[hms])+$", var.timeout))
    error_message = "Write the timeout as a duration, such as \"90s\" or \"10m\"."
  }
}
