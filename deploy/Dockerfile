# From the repository's root: docker build -f deploy/Dockerfile --target service .
FROM python:3.12-slim-bookworm AS build
WORKDIR /source
COPY pyproject.toml requirements.txt README.md LICENSE ./
COPY perfci perfci
COPY workers workers
COPY dashboard dashboard
RUN python -m venv /opt/perfci && /opt/perfci/bin/pip install --no-cache-dir -c requirements.txt .

FROM python:3.12-slim-bookworm AS service
RUN apt-get update \
    && apt-get install -y --no-install-recommends git openssh-client \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --create-home --home-dir /var/lib/perfci perfci
COPY --from=build /opt/perfci /opt/perfci
ENV PATH=/opt/perfci/bin:$PATH PERFCI_HOME=/var/lib/perfci PERFCI_LOG_FORMAT=json
USER perfci
WORKDIR /var/lib/perfci
ENTRYPOINT ["perfci"]

FROM service AS worker
USER root
# Triton compiles as a server starts, and Valgrind counts instructions.
RUN apt-get update \
    && apt-get install -y --no-install-recommends build-essential bubblewrap valgrind \
    && rm -rf /var/lib/apt/lists/*
USER perfci
