apiVersion: v1
kind: Namespace
metadata:
  name: perfci
  labels: { pod-security.kubernetes.io/enforce: restricted }
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: { name: home }
spec:
  accessModes: [ReadWriteOnce]
  resources: { requests: { storage: 50Gi } }
---
# The web and the scheduler share one pod, since they use the same mirrors, files and secret key.
apiVersion: apps/v1
kind: Deployment
metadata: { name: perfci }
spec:
  # Two releases must not run at once. Workers keep their results meanwhile.
  strategy: { type: Recreate }
  selector: { matchLabels: { app: perfci } }
  template:
    metadata: { labels: { app: perfci } }
    spec:
      automountServiceAccountToken: false
      # Or the Service below would set variables that begin with PERFCI_.
      enableServiceLinks: false
      # The pod's first process then collects the processes that git leaves behind.
      shareProcessNamespace: true
      terminationGracePeriodSeconds: 35
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: { type: RuntimeDefault }
      containers:
        - &perfci
          name: scheduler
          image: perfci
          args: [up, --only, scheduler]
          envFrom: [secretRef: { name: settings }]
          env:
            # A folder of perfci's own, which it can make private.
            - { name: PERFCI_HOME, value: /var/lib/perfci/home }
            - { name: PERFCI_DATABASE_URL, value: "postgresql://perfci:$(POSTGRES_PASSWORD)@postgres/perfci" }
            - { name: PERFCI_BROKER_URL, value: "redis://:$(REDIS_PASSWORD)@redis:6379/0" }
          resources: { requests: { cpu: 250m, memory: 768Mi } }
          securityContext: { allowPrivilegeEscalation: false, capabilities: { drop: [ALL] } }
          volumeMounts: [{ name: home, mountPath: /var/lib/perfci }]
        - <<: *perfci
          name: web
          args: [up, --only, web, --host, 0.0.0.0, --port, "8000"]
          ports: [{ name: http, containerPort: 8000 }]
          # Not /healthz: while the database is down, the web must still take webhooks.
          readinessProbe: { tcpSocket: { port: http } }
      volumes:
        - { name: home, persistentVolumeClaim: { claimName: home } }
---
apiVersion: v1
kind: Service
metadata: { name: perfci }
spec:
  selector: { app: perfci }
  ports: [{ name: http, port: 8000, targetPort: http }]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: { name: only-perfci-reaches-its-stores }
spec:
  podSelector:
    matchExpressions: [{ key: app, operator: In, values: [postgres, redis] }]
  ingress:
    - from: [podSelector: { matchLabels: { app: perfci } }]
