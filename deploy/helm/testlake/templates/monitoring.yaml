{{- with .Values.monitoring.tokenSecret }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ $.Release.Name }}
  labels: {{ toJson $.Values.monitoring.labels }}
spec:
  # The alerts and the dashboard look for the job `testlake`.
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels: {{- include "testlake.labels" (dict "root" $) | nindent 6 }}
  podMetricsEndpoints:
    - port: http
      authorization:
        credentials: {name: {{ quote . }}, key: token}
      {{- with $.Values.tls.secret }}
      scheme: https
      tlsConfig:
        serverName: {{ required "set monitoring.serverName" $.Values.monitoring.serverName | quote }}
        ca:
          secret: {name: {{ quote . }}, key: ca.crt}
      {{- end }}
{{- end }}
{{- with .Values.monitoring.rules }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ $.Release.Name }}
  labels: {{ toJson $.Values.monitoring.labels }}
spec: {{- nindent 2 . }}
{{- end }}
