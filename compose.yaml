# The service and its PostgreSQL store. docs/deploying.md has the steps.
name: purerec

x-purerec: &purerec
  build: .
  init: true
  cap_drop: [ALL]
  env_file: .env # the API key, and any secrets of the sources
  depends_on:
    store: { condition: service_healthy }

x-environment: &environment
  PUREREC_CONFIG: /data/purerec.toml
  PUREREC_STORE: postgresql://purerec@store/purerec
  PGPASSWORD: &password "${POSTGRES_PASSWORD:?Put it in .env. Make one with openssl rand -hex 24}"

services:
  store:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: purerec
      POSTGRES_PASSWORD: *password
    volumes:
      - store:/var/lib/postgresql/data
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, purerec]
      interval: 5s
      start_period: 1m

  # It runs only when it is named, and writes data/purerec.toml.
  init:
    <<: *purerec
    profiles: [init]
    entrypoint: [purerec, init]
    working_dir: /data
    environment: *environment
    volumes:
      - ./data:/data

  serve:
    <<: *purerec
    command: [up, --host, 0.0.0.0]
    restart: unless-stopped
    environment:
      <<: *environment
      PUREREC_STATE: /srv/purerec
      PUREREC_CONSOLE_KEYS: "${PUREREC_CONSOLE_KEYS:-}"
      PUREREC_API_KEY: "${PUREREC_API_KEY:?Put it in .env. Make one with openssl rand -hex 24}"
      PUREREC_CUSTOMER_SECRET: ${PUREREC_CUSTOMER_SECRET:-} # These three are for purerec.js.
      PUREREC_PROXIES: ${PUREREC_PROXIES:-}
      PUREREC_BROWSER_RATE: ${PUREREC_BROWSER_RATE:-}
    volumes:
      - state:/srv/purerec # the model and the slate log
      - ./data:/data:ro
    ports:
      - ${LISTEN:-127.0.0.1:8000}:8000
    stop_grace_period: 30s

volumes:
  state:
  store:
