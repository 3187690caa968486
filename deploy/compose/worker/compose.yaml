# A worker, on a host with the NVIDIA Container Toolkit. Copy worker.env to .env, fill it in, and
# run: docker compose up -d --build
# It has a folder of its own so that it never reads the service's .env.
name: perfci-worker

services:
  worker:
    build: { context: ../../.., dockerfile: deploy/Dockerfile, target: worker }
    command: [worker, --name, "${WORKER_NAME:?set it in .env}"]
    env_file: .env
    environment:
      PERFCI_SERVICE_URL: ${PERFCI_SERVICE_URL:?set it in .env}
      PERFCI_TOKEN: ${PERFCI_TOKEN:?set it in .env}
      # Docker forbids perfci's sandbox. The container confines the project's own code, and
      # this worker takes none from forks.
      PERFCI_SANDBOX: untrusted
    volumes: [home:/var/lib/perfci]
    deploy:
      resources:
        reservations:
          devices: [{ driver: nvidia, count: all, capabilities: [gpu] }]
    # PyTorch and Ray pass tensors through shared memory.
    shm_size: 16gb
    init: true
    restart: unless-stopped
    stop_grace_period: 60s
    logging: { driver: local }

volumes:
  home:
