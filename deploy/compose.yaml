# Two replicas on GPUs 0 and 1, behind nginx and the gateway:
# docker compose -f deploy/compose.yaml up
name: delayed-fusion

x-replica: &replica
  image: delayed-fusion:0.6.0
  pull_policy: never
  # The containers' own network. Only the balancer's and the gateway's ports are published.
  command: ["--host", "0.0.0.0", "--drain-seconds", "60"]
  environment:
    - DELAYED_FUSION_SECRET
    - HF_TOKEN
  shm_size: 8gb
  stop_grace_period: 75s
  restart: unless-stopped
  volumes:
    - cache:/cache

services:
  replica-1:
    <<: *replica
    build: ..
    deploy:
      resources:
        reservations:
          devices:
            - { driver: nvidia, device_ids: ["0"], capabilities: [gpu] }
  replica-2:
    <<: *replica
    deploy:
      resources:
        reservations:
          devices:
            - { driver: nvidia, device_ids: ["1"], capabilities: [gpu] }
    depends_on:
      replica-1: { condition: service_healthy } # By then the engine is in the cache.
  balancer:
    image: nginxinc/nginx-unprivileged:1.28-alpine
    ports:
      - "${DELAYED_FUSION_PUBLISH:-127.0.0.1}:8001:8001"
    volumes:
      - ./nginx.conf:/etc/nginx/nginx.conf:ro
    restart: unless-stopped
    depends_on:
      replica-1: { condition: service_healthy }
      replica-2: { condition: service_healthy }
  gateway:
    image: delayed-fusion:0.6.0
    pull_policy: never
    entrypoint: ["delayed-fusion", "gateway"]
    command: ["--url", "balancer:8001", "--host", "0.0.0.0", "--drain-seconds", "60"]
    environment:
      - DELAYED_FUSION_SECRET
    ports:
      - "${DELAYED_FUSION_PUBLISH:-127.0.0.1}:8080:8080"
    healthcheck:
      test: ["CMD", "python3", "-c", "import urllib.request as r; r.urlopen('http://127.0.0.1:8080/health')"]
    stop_grace_period: 75s
    restart: unless-stopped
    depends_on: [balancer]

volumes:
  cache:
