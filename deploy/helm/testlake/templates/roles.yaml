{{- if eq (empty .Values.tls.secret) (not .Values.tls.plainHttp) }}
{{- fail "set either tls.secret, or tls.plainHttp if TLS ends before the pods" }}
{{- end }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ .Release.Name }}
  annotations: {{ toJson .Values.serviceAccountAnnotations }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name }}
data:
  testlake.toml: {{ quote .Values.config }}

{{- range $role, $own := .Values.roles }}
{{- $args := list "serve" (print "--roles=" $role) "--listen=0.0.0.0:7357" "--require-auth" }}
{{- $env := dict "TESTLAKE_CONFIG" "/etc/testlake/config/testlake.toml" }}
{{- $secrets := list $.Values.secrets.store $.Values.secrets.oidc }}
{{- $mounts := dict "config" (dict "configMap" (dict "name" $.Release.Name)) }}

{{- $scheme := "HTTP" }}
{{- with $.Values.tls.secret }}
{{- $scheme = "HTTPS" }}
{{- $args = concat $args (list "--tls-cert=/etc/testlake/tls/tls.crt" "--tls-key=/etc/testlake/tls/tls.key") }}
{{- $_ := set $mounts "tls" (dict "secret" (dict "secretName" .)) }}
{{- else }}
{{- $args = append $args "--plain-http" }}
{{- end }}

{{- if has $role (list "gateway" "processor") }}
{{- $kafka := $.Values.kafka }}
{{- $args = concat $args (list (print "--kafka=" (required "set kafka.brokers" $kafka.brokers)) (print "--topic=" $kafka.topic) (print "--group=" $kafka.group)) }}
{{- $secrets = append $secrets $.Values.secrets.kafka }}
{{- if $kafka.caSecret }}
{{- $args = append $args "--kafka-ca=/etc/testlake/kafka/ca.crt" }}
{{- $_ := set $mounts "kafka" (dict "secret" (dict "secretName" $kafka.caSecret)) }}
{{- else if $kafka.tls }}
{{- $args = append $args "--kafka-tls" }}
{{- end }}
{{- end }}

{{- if and (eq $role "query") $.Values.ballista.enabled }}
{{- $args = concat $args (list (printf "--cluster=http://%s-scheduler:50050" $.Release.Name) (printf "--cluster-from=%d" (int64 $.Values.ballista.fromRows))) }}
{{- end }}

{{- $alive := dict "httpGet" (dict "path" "/healthz" "port" "http" "scheme" $scheme) }}
{{- $ready := dict "httpGet" (dict "path" "/readyz" "port" "http" "scheme" $scheme) }}
{{- $pod := dict "root" $ "role" $role "port" "http" "number" 7357 "replicas" $own.replicas "resources" $own.resources }}
{{- $pod = merge $pod (dict "args" (concat $args $own.args) "env" $env "secrets" $secrets "mounts" $mounts "probes" (dict "alive" $alive "ready" $ready)) }}
---
{{ include "testlake.deployment" $pod }}
{{- if has $role (list "gateway" "query") }}
---
{{ include "testlake.service" $pod }}
{{- end }}
{{- end }}
