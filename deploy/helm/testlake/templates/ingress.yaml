{{- if .Values.ingress.host }}
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: {{ .Release.Name }}
  annotations: {{ toJson .Values.ingress.annotations }}
spec:
  {{- with .Values.ingress.className }}
  ingressClassName: {{ quote . }}
  {{- end }}
  tls:
    - hosts: [{{ quote .Values.ingress.host }}]
      {{- with .Values.ingress.tlsSecret }}
      secretName: {{ quote . }}
      {{- end }}
  rules:
    - host: {{ quote .Values.ingress.host }}
      http:
        paths:
          {{- range $path, $role := dict "/v1/events" "gateway" "/v1/reports" "gateway" "/v1/rules" "gateway" "/" "query" }}
          - path: {{ $path }}
            pathType: Prefix
            backend:
              service: {name: {{ $.Release.Name }}-{{ $role }}, port: {name: http}}
          {{- end }}
{{- end }}
