apiVersion: v1
kind: Namespace
metadata: { name: perfci-jobs }
---
apiVersion: v1
kind: ServiceAccount
metadata: { name: dispatcher }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: { name: dispatcher }
rules:
  - { apiGroups: [batch], resources: [jobs], verbs: [create, list, delete] }
  - { apiGroups: [""], resources: [secrets], verbs: [create, patch, delete] }
  - { apiGroups: [""], resources: [pods, events], verbs: [list] }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: { name: dispatcher }
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: Role, name: dispatcher }
subjects: [{ kind: ServiceAccount, name: dispatcher }]
---
# The jobs' environments and models.
apiVersion: v1
kind: PersistentVolumeClaim
metadata: { name: perfci-cache }
spec:
  accessModes: [ReadWriteMany]
  resources: { requests: { storage: 300Gi } }
---
apiVersion: apps/v1
kind: Deployment
metadata: { name: dispatcher }
spec:
  strategy: { type: Recreate }
  selector: { matchLabels: { app: dispatcher } }
  template:
    metadata: { labels: { app: dispatcher } }
    spec:
      serviceAccountName: dispatcher
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: dispatcher
          image: perfci
          args: [dispatch, kubernetes, --template, /template/job.yaml, --max-jobs, "2"]
          envFrom: [secretRef: { name: dispatcher }]
          resources: { requests: { cpu: 50m, memory: 192Mi } }
          securityContext: { allowPrivilegeEscalation: false, capabilities: { drop: [ALL] } }
          volumeMounts: [{ name: template, mountPath: /template }]
      volumes:
        - { name: template, configMap: { name: template } }
