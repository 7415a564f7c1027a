# A gpq fleet on one host. Copy .env.example to .env first; docs/fleet.md has the rest.
name: gpq

x-servers: &servers
  GPQ_DATABASE_URL: postgresql://gpq@postgres:5432/gpq
  # Outside the URL, where any character is allowed.
  PGPASSWORD: &postgres-password ${GPQ_POSTGRES_PASSWORD:?set it in .env, as .env.example shows}
  GPQ_BROKER_URL: redis://:${GPQ_REDIS_PASSWORD:?set it in .env, to letters and digits only}@redis:6379/0

# For `gpq distances`: workers open an image at the path that the cli submitted.
x-images: &images "${GPQ_IMAGES:-no-images}:/images:ro"

x-gpq: &gpq
  image: gpq:local
  pull_policy: never # the worker service builds it
  init: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  environment: *servers

services:
  postgres:
    image: postgres:17
    command: [postgres, -c, max_connections=500]
    environment:
      POSTGRES_USER: gpq
      POSTGRES_DB: gpq
      POSTGRES_PASSWORD: *postgres-password
    ports: ["127.0.0.1:${GPQ_POSTGRES_PORT:-5432}:5432"]
    volumes: ["database:/var/lib/postgresql/data"]
    shm_size: 256mb
    restart: unless-stopped
    healthcheck:
      # Over TCP: while the image creates the database, a passing server answers on its socket.
      test: [CMD, pg_isready, -h, 127.0.0.1, -p, "5432", -U, gpq, -d, gpq]
      interval: 5s
      timeout: 5s
      start_period: 60s

  redis:
    image: redis:7
    # Nothing is saved: a message only wakes a worker, and the database knows what is queued.
    command: [redis-server, --port, "6379", --save, "", --requirepass, "${GPQ_REDIS_PASSWORD}"]
    environment:
      REDISCLI_AUTH: ${GPQ_REDIS_PASSWORD}
    ports: ["127.0.0.1:${GPQ_REDIS_PORT:-6379}:6379"]
    restart: unless-stopped
    healthcheck:
      test: [CMD, redis-cli, -e, -p, "6379", ping]
      interval: 5s
      timeout: 5s

  migrate:
    <<: *gpq
    command: [db, upgrade]
    depends_on:
      postgres: { condition: service_healthy }

  worker:
    <<: *gpq
    build: .
    pull_policy: build
    command: [worker, --concurrency, "${GPQ_WORKER_CONCURRENCY:-1}"]
    environment:
      <<: *servers
      GPQ_LEASE_SECONDS: ${GPQ_LEASE_SECONDS:-}
      GPQ_CHECKPOINT_SECONDS: ${GPQ_CHECKPOINT_SECONDS:-}
      GPQ_RUN_SECONDS: ${GPQ_RUN_SECONDS:-}
      GPQ_RUN_MEGABYTES: ${GPQ_RUN_MEGABYTES:-}
    volumes: [*images]
    depends_on:
      migrate: { condition: service_completed_successfully }
      redis: { condition: service_healthy }
    restart: unless-stopped
    stop_grace_period: 30s
    healthcheck:
      test: [CMD, gpq, worker, --check]
      interval: 30s
      timeout: 25s
      start_period: 5m # on another CPU than the image's, a worker first compiles its kernels

  # `docker compose logs web` shows the page's address, with its token.
  web:
    <<: *gpq
    command: [serve, --in-container, --port, "${GPQ_WEB_PORT:-8765}"]
    ports: ["127.0.0.1:${GPQ_WEB_PORT:-8765}:${GPQ_WEB_PORT:-8765}"]
    depends_on:
      migrate: { condition: service_completed_successfully }
    restart: unless-stopped

  # docker compose run --rm cli submit grid.toml --wait
  cli:
    <<: *gpq
    profiles: [cli]
    user: "${GPQ_UID:-1000}:${GPQ_GID:-1000}"
    environment:
      <<: *servers
      HOME: /tmp # this user has none in the image
    volumes:
      - { type: bind, source: "${PWD:-.}", target: /study }
      - *images
    working_dir: /study

volumes:
  database:
  no-images: # empty, and mounted while GPQ_IMAGES is unset
