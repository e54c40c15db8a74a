# docker compose up --build
name: lineartag

x-logging: &logging
  driver: json-file
  options: { max-size: 10m, max-file: "3" }

x-service: &service
  build:
    context: .
    dockerfile: deploy/Dockerfile
  restart: unless-stopped
  init: true
  cap_drop: [ALL]
  security_opt: [no-new-privileges:true]
  logging: *logging
  environment:
    LINEARTAG_SETTINGS: /secrets/settings.toml
    LINEARTAG_HOST: 0.0.0.0
    LINEARTAG_PUBLIC_URL: &public-url ${LINEARTAG_PUBLIC_URL:-http://127.0.0.1:${LINEARTAG_WEB_PORT:-8080}}
    # Inherited from the environment of `docker compose`, if set.
    LINEARTAG_RATING_MIN:
    LINEARTAG_RATING_MAX:
    LINEARTAG_VIEW_WEIGHT:
    LINEARTAG_CLICK_WEIGHT:
    LINEARTAG_SAVE_WEIGHT:
    LINEARTAG_HALF_LIFE_DAYS:
    LINEARTAG_REFIT_MINUTES:
    LINEARTAG_VIEW_DAYS:
    LINEARTAG_LOG_FORMAT:
    LINEARTAG_PRIVATE_HOSTS:
    LINEARTAG_RECOMMENDER_WORKERS:
  volumes:
    - secrets:/secrets:ro
    - cache:/data # Memory-mapped models, and the owner's key.
  depends_on:
    postgres: { condition: service_healthy }
    redis: { condition: service_healthy }

x-health: &health
  interval: 10s
  timeout: 8s
  retries: 3
  start_period: 60s

x-after-secrets: &after-secrets
  secrets: { condition: service_completed_successfully }

services:
  # Generates the passwords once. Every container that reads them runs as uid 999, their owner.
  secrets:
    build:
      context: .
      dockerfile: deploy/Dockerfile
    command: [python, -m, lineartag.stack.container_secrets, /secrets]
    volumes:
      - secrets:/secrets

  postgres:
    image: postgres:18
    restart: unless-stopped
    logging: *logging
    shm_size: 256mb
    environment:
      POSTGRES_USER: lineartag
      POSTGRES_DB: postgres
      POSTGRES_PASSWORD_FILE: /secrets/postgres-password
      POSTGRES_INITDB_ARGS: --encoding=UTF8 --locale=C.UTF-8
    volumes:
      - secrets:/secrets:ro
      - postgres:/var/lib/postgresql
    depends_on: *after-secrets
    healthcheck:
      <<: *health
      test: [CMD, pg_isready, --host=127.0.0.1, --username=lineartag, --dbname=postgres]

  redis:
    image: valkey/valkey:9
    restart: unless-stopped
    logging: *logging
    command: [valkey-server, /secrets/valkey.conf]
    ports:
      - 127.0.0.1:${LINEARTAG_BROKER_PORT:-56379}:6379
    volumes:
      - secrets:/secrets:ro
      - redis:/data
    depends_on: *after-secrets
    healthcheck:
      <<: *health
      test:
        - CMD-SHELL
        - VALKEYCLI_AUTH=$$(sed -n 's/^requirepass //p' /secrets/valkey.conf) valkey-cli ping | grep -q PONG

  recommender:
    <<: *service
    command: [python, -m, lineartag_recommender]
    ports:
      - ${LINEARTAG_HOST:-127.0.0.1}:${LINEARTAG_GRPC_PORT:-50051}:50051
    healthcheck:
      <<: *health
      test: [CMD, lineartag, health, recommender]

  trainer:
    <<: *service
    command: [python, -m, lineartag_trainer, dispatcher]
    healthcheck:
      <<: *health
      test: [CMD, lineartag, health, trainer]

  trainer-profiles:
    <<: *service
    command: [python, -m, lineartag_trainer, profiles]
    healthcheck:
      <<: *health
      test: [CMD, lineartag, health, trainer-profiles]

  trainer-jobs:
    <<: *service
    command: [python, -m, lineartag_trainer, jobs]
    healthcheck:
      <<: *health
      test: [CMD, lineartag, health, trainer-jobs]

  tagger:
    <<: *service
    command: [python, -m, lineartag_tagger]
    healthcheck:
      <<: *health
      test: [CMD, lineartag, health, tagger]

  crawler:
    <<: *service
    command: [python, -m, lineartag_tagger.crawler]
    healthcheck:
      <<: *health
      test: [CMD, lineartag, health, crawler]

  # A gRPC client like any other frontend, so it gets no passwords and no key.
  web:
    <<: *service
    command: [python, -m, lineartag_web]
    environment:
      LINEARTAG_ADDRESS: recommender:50051
      LINEARTAG_HOST: 0.0.0.0
      LINEARTAG_PUBLIC_URL: *public-url
      LINEARTAG_WEB_ORIGINS:
      LINEARTAG_LOG_FORMAT:
    volumes: []
    depends_on: [recommender]
    ports:
      - ${LINEARTAG_HOST:-127.0.0.1}:${LINEARTAG_WEB_PORT:-8080}:8080
    healthcheck:
      <<: *health
      test: [CMD, lineartag, health, web]

volumes:
  secrets:
  postgres:
  redis:
  cache:
