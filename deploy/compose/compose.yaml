# The service. Copy service.env to .env, fill it in, and run: docker compose up -d --build
name: perfci

x-perfci: &perfci
  build: { context: ../.., dockerfile: deploy/Dockerfile, target: service }
  env_file: .env
  environment:
    PERFCI_DATABASE_URL: postgresql://perfci:${POSTGRES_PASSWORD:?set it in .env}@postgres/perfci
    PERFCI_BROKER_URL: redis://:${REDIS_PASSWORD:?set it in .env}@redis:6379/0
    PERFCI_PUBLIC_URL: ${PERFCI_PUBLIC_URL:?set it in .env}
  # Both parts use the same mirrors, trial files and secret key.
  volumes: [home:/var/lib/perfci]
  depends_on:
    postgres: { condition: service_healthy }
    redis: { condition: service_started }
  init: true
  restart: unless-stopped
  stop_grace_period: 35s
  cap_drop: [ALL]
  security_opt: [no-new-privileges:true]
  logging: &logging { driver: local }

services:
  web:
    <<: *perfci
    command: [up, --only, web, --host, 0.0.0.0, --port, "8000"]
    ports: ["${LISTEN_HOST:-127.0.0.1}:${LISTEN_PORT:-8000}:8000"]
    healthcheck:
      test: [CMD, python, -c, "import httpx; httpx.get('http://127.0.0.1:8000/healthz', trust_env=False).raise_for_status()"]
      start_period: 60s

  scheduler:
    <<: *perfci
    command: [up, --only, scheduler]

  postgres:
    image: postgres:15
    environment:
      POSTGRES_USER: perfci
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it in .env}
    volumes: [database:/var/lib/postgresql/data]
    healthcheck:
      # Over TCP, which stays shut while a new database is being set up.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, perfci]
      interval: 5s
      start_period: 60s
    restart: unless-stopped
    logging: *logging

  redis:
    image: redis:7
    # It holds nothing that is worth keeping.
    command: [redis-server, --save, "", --requirepass, "${REDIS_PASSWORD:?set it in .env}"]
    ports: ["${REDIS_HOST:-127.0.0.1}:6379:6379"]
    restart: unless-stopped
    logging: *logging

volumes:
  home:
  database:
