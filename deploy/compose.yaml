# A pubnet facilitator on one machine. docs/operating.md says how to fill ./secrets and ./.env.
name: souk

services:
  souk:
    build:
      context: ..
      dockerfile: deploy/Dockerfile
    restart: unless-stopped
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    # Longer than SHUTDOWN_GRACE_MS.
    stop_grace_period: 75s
    # Loopback only: put a TLS proxy in front.
    ports: ["127.0.0.1:8080:8080", "127.0.0.1:9464:9464"]
    environment:
      NETWORKS: stellar:pubnet
      DATABASE_URL: postgres://souk@postgres/souk
      # Apart from the URL, where a password with / or @ would need escaping.
      PGPASSWORD: ${POSTGRES_PASSWORD:?set it in .env}
      PUBNET_RPC_URL: ${PUBNET_RPC_URL:?set it in .env}
      PUBNET_SPONSOR_SECRET_FILE: /run/secrets/sponsor
      PUBNET_MAX_SPONSOR_SPEND_XLM_PER_HOUR: "10"
      PUBNET_REQUIRE_API_KEY: "true"
      TRUSTED_PROXY_HOPS: "1"
      METRICS_PORT: "9464"
    secrets: [sponsor]
    volumes: ["souk:/data"]
    depends_on:
      postgres: {condition: service_healthy}

  postgres:
    image: postgres:17
    restart: unless-stopped
    command: [postgres, -c, max_connections=300, -c, log_min_error_statement=panic]
    environment:
      POSTGRES_USER: souk
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it in .env}
    volumes: ["postgres:/var/lib/postgresql/data"]
    healthcheck:
      test: [CMD, pg_isready, -h, 127.0.0.1, -U, souk]
      interval: 2s
      retries: 30

secrets:
  sponsor: {file: ./secrets/sponsor}

volumes:
  souk:
  postgres:
