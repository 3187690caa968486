apiVersion: apps/v1
kind: StatefulSet
metadata: { name: postgres }
spec:
  serviceName: postgres
  selector: { matchLabels: { app: postgres } }
  template:
    metadata: { labels: { app: postgres } }
    spec:
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 999
        fsGroup: 999
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: postgres
          image: postgres:15
          env:
            - { name: POSTGRES_USER, value: perfci }
            - name: POSTGRES_PASSWORD
              valueFrom: { secretKeyRef: { name: settings, key: POSTGRES_PASSWORD } }
            - { name: PGDATA, value: /var/lib/postgresql/data/perfci }
          readinessProbe:
            exec: { command: [pg_isready, --host, 127.0.0.1, --username, perfci] }
          resources: { requests: { cpu: 250m, memory: 512Mi } }
          securityContext: { allowPrivilegeEscalation: false, capabilities: { drop: [ALL] } }
          volumeMounts: [{ name: database, mountPath: /var/lib/postgresql/data }]
  volumeClaimTemplates:
    - metadata: { name: database }
      spec:
        accessModes: [ReadWriteOnce]
        resources: { requests: { storage: 20Gi } }
---
apiVersion: v1
kind: Service
metadata: { name: postgres }
spec:
  selector: { app: postgres }
  ports: [port: 5432]
