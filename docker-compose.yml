# docker compose up -d                        Jaeger, at http://127.0.0.1:16686
# docker compose --profile demo up --build    and the demo, which sends it spans
# docker compose --profile gateway up --build and a gateway with PostgreSQL; set TEAM_TOKEN first
# docker compose --profile gpu up -d          and Ollama on an NVIDIA GPU, for `speculator: ollama/qwen3:4b-instruct`
x-telemetry: &telemetry
  OTEL_EXPORTER_OTLP_ENDPOINT: http://jaeger:4318
  OTEL_METRICS_EXPORTER: none # Jaeger takes only spans

x-ollama: &ollama
  profiles: [gpu]
  image: ollama/ollama:0.32.15

services:
  jaeger:
    image: jaegertracing/jaeger:2.21.0
    ports:
      - 127.0.0.1:16686:16686 # UI
      - 127.0.0.1:4317:4317 # OTLP over gRPC
      - 127.0.0.1:4318:4318 # OTLP over HTTP

  demo:
    profiles: [demo]
    build: .
    command: [demo]
    environment: *telemetry
    healthcheck: {disable: true}
    depends_on: [jaeger]

  gateway:
    profiles: [gateway]
    build: .
    ports: ["127.0.0.1:8750:8750"]
    environment:
      <<: *telemetry
      TEAM_TOKEN: ${TEAM_TOKEN:-} # serve refuses to start while it is empty
      STORE_URL: postgresql://specproxy:${POSTGRES_PASSWORD:-specproxy}@postgres/specproxy
    volumes: ["./examples/gateway.yaml:/etc/specproxy/config.yaml:ro"]
    stop_grace_period: 30s
    depends_on:
      postgres: {condition: service_healthy}
      jaeger: {condition: service_started}

  postgres:
    profiles: [gateway]
    image: postgres:17
    environment:
      POSTGRES_USER: specproxy
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:-specproxy}
    volumes: ["postgres:/var/lib/postgresql/data"]
    healthcheck: {test: [CMD, pg_isready, -h, 127.0.0.1, -U, specproxy], interval: 2s, retries: 30}

  ollama:
    <<: *ollama
    ports: ["127.0.0.1:11434:11434"]
    volumes: ["ollama:/root/.ollama"]
    deploy:
      resources:
        reservations:
          devices: [{driver: nvidia, count: 1, capabilities: [gpu]}]
    healthcheck: {test: [CMD, ollama, list], interval: 5s, retries: 30}

  ollama-pull: # has the server download the model, and exits
    <<: *ollama
    command: [pull, "${SPECULATOR_MODEL:-qwen3:4b-instruct}"]
    environment: {OLLAMA_HOST: "ollama:11434"}
    depends_on:
      ollama: {condition: service_healthy}

volumes:
  ollama: {}
  postgres: {}
