# Souk on pubnet, one Deployment for each role. Set the image and the Ingress host, and first create:
#
#   kubectl create secret generic souk --from-file=DATABASE_URL --from-file=PUBNET_RPC_URL
#   kubectl create secret generic souk-sponsor --from-file=PUBNET_SPONSOR_SECRET
#   openssl rand -hex 32 > LOG_SIGNING_KEY && kubectl create secret generic souk-log --from-file=LOG_SIGNING_KEY
#
# Postgres needs max_connections of 200 for these replicas and a rolling update.
apiVersion: v1
kind: ConfigMap
metadata:
  name: souk
data:
  NETWORKS: stellar:pubnet
  PUBNET_MAX_SPONSOR_SPEND_XLM_PER_HOUR: "10"
  PUBNET_REQUIRE_API_KEY: "true"
  TRUSTED_PROXY_HOPS: "1"
  METRICS_PORT: "9464"
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: souk-facilitator
spec:
  replicas: 2
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels: {app: souk, role: facilitator}
  template:
    metadata:
      labels: {app: souk, role: facilitator}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 80
      securityContext: {runAsNonRoot: true, seccompProfile: {type: RuntimeDefault}}
      containers:
        - name: souk
          image: souk:latest
          args: [serve, --roles=facilitator]
          envFrom:
            - configMapRef: {name: souk}
            - secretRef: {name: souk}
            - secretRef: {name: souk-sponsor}
          ports:
            - {name: http, containerPort: 8080}
            - {name: metrics, containerPort: 9464}
          startupProbe: {httpGet: {path: /health, port: http}, periodSeconds: 2, failureThreshold: 150}
          livenessProbe: {httpGet: {path: /health, port: http}, timeoutSeconds: 5}
          # Not /ready: an RPC outage would remove every replica, and sellers would get no coded answer.
          readinessProbe: {httpGet: {path: /health, port: http}, timeoutSeconds: 5}
          lifecycle: {preStop: {sleep: {seconds: 5}}}
          resources: {requests: {cpu: 250m, memory: 128Mi}, limits: {memory: 512Mi}}
          securityContext: {allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: {drop: [ALL]}}
          volumeMounts: [{name: data, mountPath: /data}]
      volumes: [{name: data, emptyDir: {}}]
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: souk-discovery
spec:
  replicas: 2
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels: {app: souk, role: discovery}
  template:
    metadata:
      labels: {app: souk, role: discovery}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 80
      securityContext: {runAsNonRoot: true, seccompProfile: {type: RuntimeDefault}}
      containers:
        - name: souk
          image: souk:latest
          args: [serve, --roles=discovery]
          envFrom:
            - configMapRef: {name: souk}
            - secretRef: {name: souk}
          ports:
            - {name: http, containerPort: 8080}
            - {name: metrics, containerPort: 9464}
          startupProbe: {httpGet: {path: /health, port: http}, periodSeconds: 2, failureThreshold: 150}
          livenessProbe: {httpGet: {path: /health, port: http}, timeoutSeconds: 5}
          readinessProbe: {httpGet: {path: /ready, port: http}, timeoutSeconds: 5}
          lifecycle: {preStop: {sleep: {seconds: 5}}}
          resources: {requests: {cpu: 250m, memory: 512Mi}, limits: {memory: 1536Mi}}
          securityContext: {allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: {drop: [ALL]}}
          volumeMounts: [{name: data, mountPath: /data}]
      volumes: [{name: data, emptyDir: {}}]
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: souk-worker
spec:
  replicas: 1
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels: {app: souk, role: worker}
  template:
    metadata:
      labels: {app: souk, role: worker}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 80
      securityContext: {runAsNonRoot: true, seccompProfile: {type: RuntimeDefault}}
      containers:
        - name: souk
          image: souk:latest
          args: [serve, --roles=worker]
          envFrom:
            - configMapRef: {name: souk}
            - secretRef: {name: souk}
            - secretRef: {name: souk-log}
          ports:
            - {name: http, containerPort: 8080}
            - {name: metrics, containerPort: 9464}
          startupProbe: {httpGet: {path: /health, port: http}, periodSeconds: 2, failureThreshold: 150}
          livenessProbe: {httpGet: {path: /health, port: http}, timeoutSeconds: 5}
          readinessProbe: {httpGet: {path: /ready, port: http}, timeoutSeconds: 5}
          lifecycle: {preStop: {sleep: {seconds: 5}}}
          resources: {requests: {cpu: 250m, memory: 256Mi}, limits: {memory: 1Gi}}
          securityContext: {allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: {drop: [ALL]}}
          volumeMounts: [{name: data, mountPath: /data}]
      volumes: [{name: data, emptyDir: {}}]
---
apiVersion: v1
kind: Service
metadata:
  name: souk-facilitator
spec:
  selector: {app: souk, role: facilitator}
  ports: [{name: http, port: 80, targetPort: http}]
---
apiVersion: v1
kind: Service
metadata:
  name: souk-discovery
spec:
  selector: {app: souk, role: discovery}
  ports: [{name: http, port: 80, targetPort: http}]
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: souk-facilitator
spec:
  minAvailable: 1
  selector:
    matchLabels: {app: souk, role: facilitator}
---
# The controller must wait at least 60 s for an answer, since /settle can take 55 s.
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: souk
spec:
  tls: [{hosts: [souk.example.com], secretName: souk-tls}]
  rules:
    - host: souk.example.com
      http:
        paths:
          - {path: /verify, pathType: Prefix, backend: {service: {name: souk-facilitator, port: {name: http}}}}
          - {path: /settle, pathType: Prefix, backend: {service: {name: souk-facilitator, port: {name: http}}}}
          - {path: /settlements, pathType: Prefix, backend: {service: {name: souk-facilitator, port: {name: http}}}}
          - {path: /supported, pathType: Prefix, backend: {service: {name: souk-facilitator, port: {name: http}}}}
          - {path: /usage, pathType: Prefix, backend: {service: {name: souk-facilitator, port: {name: http}}}}
          - {path: /api, pathType: Prefix, backend: {service: {name: souk-facilitator, port: {name: http}}}}
          - {path: /.well-known, pathType: Prefix, backend: {service: {name: souk-facilitator, port: {name: http}}}}
          - {path: /, pathType: Prefix, backend: {service: {name: souk-discovery, port: {name: http}}}}
