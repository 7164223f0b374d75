# The service, its PostgreSQL store and a nightly fit. docs/deploying.md has the steps.
name: purerec

x-purerec: &purerec
  build: .
  init: true
  restart: unless-stopped
  cap_drop: [ALL]
  volumes:
    - state:/srv/purerec # the model and the slate log
    - ./data:/data:ro

services:
  store:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: purerec
      POSTGRES_PASSWORD: &password "${POSTGRES_PASSWORD:?Put it in .env. Make one with openssl rand -hex 24}"
    volumes:
      - store:/var/lib/postgresql/data
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, purerec]
      interval: 5s
      start_period: 1m

  fit:
    <<: *purerec
    entrypoint: [sh, /opt/purerec/deploy/nightly-fit.sh]
    command: ${FIT_INPUT:-/data/orders.csv --items /data/products.csv}
    environment:
      FIT_AT: ${FIT_AT:-03:00}
      STORE: postgresql://purerec@store/purerec
      PGPASSWORD: *password
    healthcheck:
      test: [CMD, test, -f, shop.purerec/manifest.json]
      interval: 5s
      start_period: 2h

  serve:
    <<: *purerec
    command: >-
      serve shop.purerec --host 0.0.0.0 --store postgresql://purerec@store/purerec
      --workers ${WORKERS:-1} ${SERVE_OPTIONS:-}
    environment:
      PUREREC_API_KEY: "${PUREREC_API_KEY:?Put it in .env. Make one with openssl rand -hex 24}"
      PGPASSWORD: *password
    ports:
      - ${LISTEN:-127.0.0.1:8000}:8000
    stop_grace_period: 30s
    depends_on:
      store: { condition: service_healthy }
      fit: { condition: service_healthy }

volumes:
  state:
  store:
