sysctls = optional(map(string), {})
