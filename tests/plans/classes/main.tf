terraform {
  required_providers {
    kubectl = { source = "hashicorp/kubectl" }
  }
}

variable "images" {
  type    = any
  default = { amiSelectorTerms = [{ alias = "al2023@v20251120" }] }
}

variable "user_data" { default = "planted-old" }

locals {
  classes = { for name in ["general", "batch"] : name => {
    apiVersion = "karpenter.k8s.aws/v1"
    kind       = "EC2NodeClass"
    metadata   = { name = name }
    spec = merge(var.images, {
      role                       = "node"
      userData                   = var.user_data
      subnetSelectorTerms        = [{ tags = { "karpenter.sh/discovery" = "prod" } }]
      securityGroupSelectorTerms = [{ tags = { "karpenter.sh/discovery" = "prod" } }]
    })
  } }
}

resource "kubernetes_manifest" "general" {
  manifest = local.classes.general
}

resource "kubectl_manifest" "batch" {
  yaml_body = yamlencode(local.classes.batch)
}
