apiVersion: tenantflow.dev/v1alpha1
kind: TenantDefinition
metadata: {name: default}
spec: {labels: [team], tenancyType: Hard}
