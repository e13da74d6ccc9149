# The daemon in the namespace of the workloads that it steers. Build the image from infra/Dockerfile, put its name and
# your own pools below, and then:
#
#   kubectl create secret generic headcount --from-literal=REDIS_PASSWORD=...
#   kubectl apply -f infra/kubernetes.yaml
#   kubectl exec deploy/headcount -- headcount status --config /etc/headcount/headcount.toml
#
# After an edit of the pools: kubectl rollout restart deploy/headcount
apiVersion: v1
kind: ConfigMap
metadata:
  name: headcount
data:
  headcount.toml: |
    state = "/var/lib/headcount/headcount.state"

    [pools.worker]
    queues = [{ kind = "redis", url = "redis://redis:6379/0", layout = "celery", name = "celery", password = "env:REDIS_PASSWORD" }]
    fleet = { kind = "kubernetes", deployment = "worker" }
    rule = { kind = "wait-target", wait = "2m" }
    min = 0
    # The layout says that the workers are Celery's, so it is asked who is busy. Any other queue needs a `workers` line.
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: headcount
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: headcount
rules:
  - apiGroups: [apps]
    resources: [deployments, statefulsets]
    verbs: [get]
  - apiGroups: [apps]
    resources: [deployments/scale, statefulsets/scale]
    verbs: [get, patch]
  # To mark each workload as ours, so that a second Headcount leaves it alone. This also allows any other change to
  # those that it names. Without it, they are steered unmarked.
  - apiGroups: [apps]
    resources: [deployments, statefulsets]
    resourceNames: [worker]
    verbs: [patch]
  # To choose which pod goes.
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, patch, delete]
  # To refuse a workload that an autoscaler already steers.
  - apiGroups: [autoscaling]
    resources: [horizontalpodautoscalers]
    verbs: [list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: headcount
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: headcount
subjects:
  - kind: ServiceAccount
    name: headcount
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: headcount
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests:
      storage: 1Gi
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: headcount
spec:
  # For two replicas, keep the state in DynamoDB and drop the volume.
  replicas: 1
  strategy:
    type: Recreate
  selector:
    matchLabels:
      app.kubernetes.io/name: headcount
  template:
    metadata:
      labels:
        app.kubernetes.io/name: headcount
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9464"
    spec:
      serviceAccountName: headcount
      # A tick in progress is finished first.
      terminationGracePeriodSeconds: 60
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        fsGroup: 65532
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: headcount
          image: headcount:0.1.0
          args: [run, --config, /etc/headcount/headcount.toml, --listen, "0.0.0.0:9464", --json]
          envFrom:
            - secretRef:
                name: headcount
                optional: true
          ports:
            - name: metrics
              containerPort: 9464
          livenessProbe:
            httpGet:
              path: /health
              port: metrics
            timeoutSeconds: 5
          resources:
            requests:
              cpu: 10m
              memory: 64Mi
            limits:
              memory: 256Mi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - name: config
              mountPath: /etc/headcount
            - name: state
              mountPath: /var/lib/headcount
      volumes:
        - name: config
          configMap:
            name: headcount
        - name: state
          persistentVolumeClaim:
            claimName: headcount
