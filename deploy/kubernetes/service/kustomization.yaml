# The service. Copy service.env to .env, fill it in, name your image, and run: kubectl apply -k .
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: perfci
resources: [perfci.yaml, postgres.yaml, redis.yaml]
secretGenerator:
  - { name: settings, envs: [.env] }
images:
  # docker build -f deploy/Dockerfile --target service .
  - { name: perfci, newName: registry.example.org/perfci, newTag: 0.3.2 }
