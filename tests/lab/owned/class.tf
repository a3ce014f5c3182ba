# It names no cluster, so the environment decides which one it reaches.
provider "kubernetes" {}

resource "kubernetes_manifest" "class" {
  manifest = yamldecode(file("${path.module}/class.yaml"))

  field_manager {
    force_conflicts = true
  }
}

import {
  to = kubernetes_manifest.class
  id = "apiVersion=karpenter.k8s.aws/v1,kind=EC2NodeClass,name=al2023"
}
