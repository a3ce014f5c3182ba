# With no schema for its spec, the Kubernetes provider would replace a class at every change.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: ec2nodeclasses.karpenter.k8s.aws}
spec:
  group: karpenter.k8s.aws
  scope: Cluster
  names: {kind: EC2NodeClass, plural: ec2nodeclasses}
  versions:
    - name: v1
      served: true
      storage: true
      subresources: {status: {}}
      schema:
        openAPIV3Schema:
          type: object
          properties:
            status: {type: object, x-kubernetes-preserve-unknown-fields: true}
            spec:
              type: object
              properties:
                amiFamily: {type: string}
                instanceProfile: {type: string}
                amiSelectorTerms: &terms
                  type: array
                  items:
                    type: object
                    properties:
                      id: {type: string}
                      alias: {type: string}
                      tags: {type: object, additionalProperties: {type: string}}
                subnetSelectorTerms: *terms
                securityGroupSelectorTerms: *terms
