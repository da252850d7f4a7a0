apiVersion: v2
name: tenantflow
description: A network plugin on Open vSwitch that enforces tenancy, admin policy and NetworkPolicy
version: 0.1.0
appVersion: 0.1.0
# The first with ValidatingAdmissionPolicy v1.
kubeVersion: ">=1.30.0-0"
