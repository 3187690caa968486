# The dispatcher and its jobs. Copy dispatcher.env to .env and fill it in, write job.yaml with
# `perfci dispatch kubernetes --print-template`, name your images, and run: kubectl apply -k .
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
# Whoever may create pods can read their namespace's secrets, so this is not the service's.
namespace: perfci-jobs
resources: [dispatcher.yaml]
secretGenerator:
  - { name: dispatcher, envs: [.env] }
configMapGenerator:
  - { name: template, files: [job.yaml] }
images:
  - { name: perfci, newName: registry.example.org/perfci, newTag: 0.3.2 }
