{{/* The labels of one role. These templates take a dict of `root` and `role`. */}}
{{- define "testlake.labels" -}}
app.kubernetes.io/name: testlake
app.kubernetes.io/instance: {{ .root.Release.Name | quote }}
{{- with .role }}
app.kubernetes.io/component: {{ . }}
{{- end }}
{{- end }}

{{- define "testlake.service" -}}
apiVersion: v1
kind: Service
metadata:
  name: {{ .root.Release.Name }}-{{ .role }}
  labels: {{- include "testlake.labels" . | nindent 4 }}
spec:
  selector: {{- include "testlake.labels" . | nindent 4 }}
  ports:
    - {name: {{ .port }}, port: {{ .number }}, targetPort: {{ .port }}}
{{- end }}

{{/*
Also takes `replicas`, `resources`, `args`, `env`, `port`, `number`, `probes`, the names of `secrets`
for variables, and `mounts`: volumes by their folder's name under /etc/testlake.
*/}}
{{- define "testlake.deployment" -}}
{{- $values := .root.Values -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ .root.Release.Name }}-{{ .role }}
  labels: {{- include "testlake.labels" . | nindent 4 }}
spec:
  replicas: {{ .replicas }}
  {{- if eq .role "scheduler" }}
  # Its state is in its memory, so there must never be two.
  strategy: {type: Recreate}
  {{- end }}
  selector:
    matchLabels: {{- include "testlake.labels" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "testlake.labels" . | nindent 8 }}
      annotations:
        checksum/config: {{ sha256sum $values.config | quote }}
    spec:
      serviceAccountName: {{ .root.Release.Name }}
      automountServiceAccountToken: false
      # Their variables would start with TESTLAKE_, as settings do.
      enableServiceLinks: false
      # Longer than the 30 s that a server gives to requests under way.
      terminationGracePeriodSeconds: 45
      imagePullSecrets: {{ toJson $values.imagePullSecrets }}
      nodeSelector: {{ toJson $values.nodeSelector }}
      tolerations: {{ toJson $values.tolerations }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: testlake
          image: {{ required "set image to your build of deploy/Dockerfile" $values.image | quote }}
          args: {{ toJson .args }}
          env:
            - {name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
            - {name: XDG_CACHE_HOME, value: /tmp/cache}
            - {name: TESTLAKE_LAKE, value: {{ required "set lake to a bucket's URL" $values.lake | quote }}}
            {{- range $name, $value := merge dict $values.env .env }}
            - {name: {{ quote $name }}, value: {{ kindIs "string" $value | ternary $value (toJson $value) | quote }}}
            {{- end }}
          {{- with compact .secrets }}
          envFrom:
            {{- range . }}
            - secretRef: {name: {{ quote . }}}
            {{- end }}
          {{- end }}
          ports:
            - {name: {{ .port }}, containerPort: {{ .number }}}
          startupProbe: {{ merge (dict "periodSeconds" 2 "failureThreshold" 90) .probes.alive | toJson }}
          livenessProbe: {{ merge (dict "timeoutSeconds" 5 "failureThreshold" 6) .probes.alive | toJson }}
          readinessProbe: {{ merge (dict "timeoutSeconds" 5) .probes.ready | toJson }}
          resources: {{ toJson .resources }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: scratch, mountPath: /tmp}
            {{- range $name, $_ := .mounts }}
            - {name: {{ $name }}, mountPath: /etc/testlake/{{ $name }}, readOnly: true}
            {{- end }}
      volumes:
        - {name: scratch, emptyDir: {sizeLimit: {{ $values.scratch }}}}
        {{- range $name, $source := .mounts }}
        - {{ merge (dict "name" $name) $source | toJson }}
        {{- end }}
{{- end }}
