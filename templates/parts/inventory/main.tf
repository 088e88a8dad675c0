# The nodes of kprov/metal, from a spreadsheet.

variable "rows" {
  description = "The result of csvinventory. It needs the columns name, mac and address, and roles or pool or both. It may have disk, kernel_args, fqdn, arch, labels and taints. Spaces separate the items in a cell."
  type        = list(map(string))
  nullable    = false
  change      = "rolling"
}

variable "ignored_columns" {
  description = "Columns that kprov should skip, in lower case with underscores. Any other that it doesn't know is an error, since a misspelt `disk` would erase the wrong one."
  type        = set(string)
  default     = ["comment", "comments", "description", "note", "notes", "remark", "remarks"]
  nullable    = false
  change      = "rolling"
}

locals {
  required = ["name", "roles", "mac", "address"]
  optional = ["pool", "disk", "kernel_args", "fqdn", "arch", "labels", "taints"]
  synonyms = { node = "name", host = "name", hostname = "name", role = "roles", mac_address = "mac", ip = "address", ip_address = "address" }

  filled   = flatten([for row in var.rows : [for heading, cell in row : heading if cell != ""]])
  headings = setsubtract(local.filled, var.ignored_columns)
  columns  = { for heading in local.headings : lookup(local.synonyms, heading, heading) => heading... }
  unknown  = setsubtract(keys(local.columns), concat(local.required, local.optional))
  missing  = setsubtract(local.required, concat(keys(local.columns), can(local.columns.pool) ? ["roles"] : []))
  doubled  = [for headings in values(local.columns) : join(" and ", headings) if length(headings) > 1]

  cells = [
    for row in var.rows :
    { for column in concat(local.required, local.optional) : column => try(row[local.columns[column][0]], "") }
  ]
  by_name  = { for row in local.cells : lower(row.name) => row... }
  repeated = [for name, rows in local.by_name : name if length(rows) > 1]

  # A label's key or value, and a taint, holds neither a space nor a comma.
  item = "[^\\s,;]+"

  nodes = {
    for name, rows in local.by_name : name => merge({ for pool in compact([rows[0].pool]) : "pool" => lower(pool) }, {
      roles       = rows[0].roles == "" && rows[0].pool != "" ? null : regexall("[^\\s,;/+|&]+", lower(rows[0].roles))
      mac         = rows[0].mac
      address     = rows[0].address
      disk        = rows[0].disk == "" ? null : rows[0].disk
      fqdn        = rows[0].fqdn == "" ? null : rows[0].fqdn
      arch        = rows[0].arch == "" ? null : lower(rows[0].arch)
      kernel_args = regexall("\\S+", rows[0].kernel_args)
      taints      = regexall(local.item, rows[0].taints)
      labels      = { for label in regexall(local.item, rows[0].labels) : split("=", label)[0] => regex("=(.*)$|$", label)[0] == null ? "" : regex("=(.*)$", label)[0] }
    })
  }
}

output "nodes" {
  description = "The nodes argument of kprov/metal."
  value       = local.nodes

  precondition {
    condition     = length(var.rows) > 0
    error_message = "The inventory has no rows below its headings."
  }

  precondition {
    condition     = length(var.rows) == 0 || length(local.missing) == 0
    error_message = "The inventory has nothing in a column named ${join(" or ", local.missing)}. Add that heading, and fill its column in."
    suggest       = { given = local.unknown, among = concat(local.required, local.optional) }
  }

  precondition {
    condition     = length(local.unknown) == 0
    error_message = "kprov doesn't know the inventory's column ${join(" or ", local.unknown)}. Use ${join(", ", concat(local.required, local.optional))}, or list it in ignored_columns."
    suggest       = { given = local.unknown, among = concat(local.required, local.optional) }
  }

  precondition {
    condition     = length(local.doubled) == 0
    error_message = "The inventory's columns ${join("; ", local.doubled)} mean the same. List one in ignored_columns."
  }

  precondition {
    condition     = length(local.missing) > 0 || !contains(keys(local.by_name), "")
    error_message = "A row of the inventory has no name. Name it, or delete it."
  }

  precondition {
    code          = "duplicate-name"
    condition     = length(local.missing) > 0 || length(local.by_name) == length(var.rows)
    error_message = "The inventory has several rows for ${join(", ", local.repeated)}. Keep one for each node."
  }
}
