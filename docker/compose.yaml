# A whole service on one machine. docs/clusters.md says how to make the secrets, of which none has a default.
name: sweeper

x-sweeper: &sweeper
  image: sweeper:${TARGET:-cpu}
  build: {context: .., dockerfile: docker/Dockerfile, target: "${TARGET:-cpu}"}
  restart: unless-stopped

x-keys: &keys
  AWS_ACCESS_KEY_ID: ${AWS_ACCESS_KEY_ID:?make docker/.env first}
  AWS_SECRET_ACCESS_KEY: ${AWS_SECRET_ACCESS_KEY:?make docker/.env first}

x-node: &node
  <<: *keys
  RAY_AUTH_TOKEN: ${RAY_AUTH_TOKEN:?make docker/.env first}
  AWS_ENDPOINT_URL: http://store:8333
  AWS_ALLOW_HTTP: "true"
  SWEEPER_STORE: s3://sweeps

services:
  head:
    <<: *sweeper
    command: sweeper node --head --num-cpus=0 --dashboard-host=0.0.0.0 --block
    environment:
      <<: *node
      MLFLOW_TRACKING_URI: http://mlflow:5000
      MLFLOW_TRACKING_USERNAME: admin
      MLFLOW_TRACKING_PASSWORD: ${MLFLOW_TRACKING_PASSWORD:?make docker/.env first}
    ports: ["127.0.0.1:8265:8265"]
    shm_size: 1gb
    depends_on:
      store: {condition: service_healthy}
      mlflow: {condition: service_started}

  worker: &worker  # docker compose up --scale worker=3
    <<: *sweeper
    command: sweeper node --address=head:6379 --block
    environment: *node
    shm_size: 1gb
    depends_on: [head]

  gpu-worker:  # TARGET=cuda docker compose --profile gpu up
    <<: *worker
    profiles: [gpu]
    deploy:
      resources:
        reservations:
          devices: [{driver: nvidia, count: all, capabilities: [gpu]}]

  mlflow:
    <<: *sweeper
    command: >-
      mlflow server --app-name basic-auth --host 0.0.0.0 --workers 1
      --allowed-hosts mlflow:5000,localhost:5000,127.0.0.1:5000
      --backend-store-uri postgresql+psycopg://mlflow@postgres/mlflow --artifacts-destination artifacts
    environment:
      PGPASSWORD: ${POSTGRES_PASSWORD:?make docker/.env first}
      MLFLOW_AUTH_ADMIN_PASSWORD: ${MLFLOW_TRACKING_PASSWORD:?make docker/.env first}
      MLFLOW_FLASK_SERVER_SECRET_KEY: ${MLFLOW_SECRET_KEY:?make docker/.env first}
      MLFLOW_SERVER_ENABLE_JOB_EXECUTION: "false"
      MLFLOW_MODEL_CATALOG_URI: ""
    ports: ["127.0.0.1:5000:5000"]
    volumes: ["mlflow:/home/sweeper"]
    depends_on:
      postgres: {condition: service_healthy}

  postgres:
    image: postgres:17
    environment:
      POSTGRES_USER: mlflow
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?make docker/.env first}
    healthcheck: {test: pg_isready -h 127.0.0.1 -U mlflow, interval: 3s, retries: 20}
    volumes: ["postgres:/var/lib/postgresql/data"]
    restart: unless-stopped

  store:
    image: chrislusf/seaweedfs:4.18
    # Only S3 asks for keys, so the rest of SeaweedFS stays on the container's loopback.
    command: server -ip=127.0.0.1 -ip.bind=127.0.0.1 -s3 -s3.ip.bind=0.0.0.0 -s3.port.iceberg=0 -master.telemetry=false
    environment: *keys
    healthcheck:
      test: printf 's3.bucket.create -name sweeps\ns3.bucket.list\n' | weed shell | grep -q 'sweeps.*size'
      interval: 5s
      retries: 20
    ports: ["127.0.0.1:8333:8333"]
    volumes: ["store:/data"]
    restart: unless-stopped

volumes: {mlflow: {}, postgres: {}, store: {}}
