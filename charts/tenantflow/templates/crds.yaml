{{- /*
Here and not in crds/, which Helm never upgrades. They outlast the release, since all objects of these kinds would go with them.
*/}}
{{- range (.Files.Get "files/crds.json" | fromJson).items }}
{{- $_ := set .metadata "annotations" (dict "helm.sh/resource-policy" "keep") }}
---
{{ toYaml . }}
{{- end }}
