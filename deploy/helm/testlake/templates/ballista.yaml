{{- if .Values.ballista.enabled }}
{{- $probe := dict "tcpSocket" (dict "port" "grpc") }}
{{- $shared := dict "root" $ "port" "grpc" "env" dict "mounts" dict "probes" (dict "alive" $probe "ready" $probe) }}

{{- $args := list "cluster" "scheduler" "--listen=0.0.0.0:50050" "--advertise=$(POD_IP)" "--trusted-network" }}
{{- $pod := merge (dict "role" "scheduler" "number" 50050 "replicas" 1 "args" $args "secrets" list) $shared .Values.ballista.scheduler }}
{{- include "testlake.deployment" $pod }}
---
{{ include "testlake.service" $pod }}

{{- $args = list "cluster" "executor" (printf "--scheduler=http://%s-scheduler:50050" .Release.Name) }}
{{- $args = concat $args (list "--listen=0.0.0.0:50051" "--control-port=50052" "--advertise=$(POD_IP)" "--work-dir=/tmp/shuffle" "--trusted-network") }}
{{- $pod = merge (dict "role" "executor" "number" 50051 "args" $args "secrets" (list .Values.secrets.store)) $shared .Values.ballista.executor }}
---
{{ include "testlake.deployment" $pod }}
---
# These ports have no authentication, and whoever reaches them can read every project.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ .Release.Name }}-ballista
spec:
  podSelector:
    matchLabels: {{- include "testlake.labels" (dict "root" $) | nindent 6 }}
    matchExpressions:
      - {key: app.kubernetes.io/component, operator: In, values: [scheduler, executor]}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {{- include "testlake.labels" (dict "root" $) | nindent 14 }}
            matchExpressions:
              - {key: app.kubernetes.io/component, operator: In, values: [query, scheduler, executor]}
      ports: [{port: 50050}, {port: 50051}, {port: 50052}]
{{- end }}
