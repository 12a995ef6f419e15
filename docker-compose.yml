# docker compose up                                  one machine, on 127.0.0.1:8000
# docker compose --profile gpu up gpu                the same, on a GPU
# docker compose --profile cluster up proxy worker   PostgreSQL, two replicas and two workers behind a proxy
name: coverset

x-hardened: &hardened
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  restart: unless-stopped

x-coverset: &coverset
  <<: *hardened
  image: coverset:cpu
  pull_policy: build
  build:
    context: .
    args: { VARIANT: cpu, TORCH_INDEX: "${TORCH_INDEX:-}" }
  init: true
  stop_grace_period: 60s
  volumes:
    - models:/data/models
    - calibration_store:/data/calibration_store

x-clustered: &clustered
  <<: *coverset
  profiles: [cluster]
  deploy: { replicas: 2 }
  depends_on:
    database: { condition: service_healthy }
  volumes:
    - models:/data/models
    - calibration_store:/data/calibration_store
    - database_socket:/run/postgresql
  environment:
    COVERSET_DATABASE_URL: postgresql://coverset@/coverset?host=/run/postgresql
    COVERSET_RUN_JOBS: "false"

services:
  coverset:
    <<: *coverset
    ports: ["127.0.0.1:8000:8000"]

  gpu:
    <<: *coverset
    profiles: [gpu]
    image: coverset:cuda
    build:
      context: .
      args: { VARIANT: cuda }
    ports: ["127.0.0.1:8000:8000"]
    deploy:
      resources:
        reservations:
          devices: [{ driver: nvidia, count: 1, capabilities: [gpu] }]

  replica:
    <<: *clustered

  worker:
    <<: *clustered
    command: [worker]
    healthcheck: { disable: true }

  # It has no network and so needs no password: only containers that mount its socket can reach it.
  database:
    profiles: [cluster]
    image: postgres:17
    network_mode: none
    restart: unless-stopped
    environment: { POSTGRES_USER: coverset, POSTGRES_HOST_AUTH_METHOD: trust }
    volumes:
      - database:/var/lib/postgresql/data
      - database_socket:/var/run/postgresql
    healthcheck:
      # Over TCP, which the image's set-up phase doesn't answer.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, coverset]
      interval: 3s
      retries: 40

  proxy:
    <<: *hardened
    profiles: [cluster]
    image: nginx:1.28
    user: nginx
    ports: ["127.0.0.1:8000:8080"]
    volumes: ["./deploy/nginx.conf:/etc/nginx/nginx.conf:ro"]
    depends_on:
      replica: { condition: service_healthy }

volumes:
  models:
  calibration_store:
  database:
  database_socket:
