# A Job and a Jinja template. perfci sets its name and its token, and that it is never restarted.
apiVersion: batch/v1
kind: Job
spec:
  template:
    spec:
      # Results compare only on one kind of node.
      # nodeSelector: { nvidia.com/gpu.product: NVIDIA-H100-80GB-HBM3 }
      tolerations:
        - { key: nvidia.com/gpu, operator: Exists, effect: NoSchedule }
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: { type: RuntimeDefault }
      # hostUsers: false
      containers:
        - name: worker
          # EDIT: docker build -f deploy/Dockerfile --target worker .
          image: registry.example.org/perfci-worker:0.3.2
          args: [worker, --once{{ "" if gpus else ", --gpus, none" }}]
          env:
            - { name: PERFCI_HOME, value: /var/lib/perfci/home }
            # The pod confines the project's own code, and holds no secret but this job's token.
            # Forks' code needs perfci's sandbox: remove this variable, and uncomment hostUsers,
            # procMount and the two profiles.
            - { name: PERFCI_SANDBOX, value: untrusted }
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
            # procMount: Unmasked
            # seccompProfile: { type: Unconfined }
            # appArmorProfile: { type: Unconfined }
          resources:
            # Whole CPUs that equal their limits get cores of their own under the static policy.
            limits:
              cpu: {{ 12 * (gpus or 1) }}
              memory: {{ 96 * (gpus or 1) }}Gi
              nvidia.com/gpu: {{ gpus }}
          volumeMounts:
            - { name: cache, mountPath: /var/lib/perfci }
            - { name: shared-memory, mountPath: /dev/shm }
      volumes:
        # Environments and models. Jobs on several nodes need ReadWriteMany, with flock.
        - name: cache
          persistentVolumeClaim: { claimName: perfci-cache }
        - name: shared-memory
          emptyDir: { medium: Memory }
