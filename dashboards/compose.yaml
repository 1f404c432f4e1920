# docker compose -f dashboards/compose.yaml up --build
# Every port is published on loopback only, and Grafana lets anyone who reaches it look.
name: streamcoco

services:
  streamcoco:
    build:
      context: ..
      dockerfile: dashboards/Dockerfile
    ports: ["127.0.0.1:3000:3000"]
    environment:
      # There is no token, so every name but this one, which Prometheus uses, and localhost is refused.
      STREAMCOCO_ALLOWED_HOSTS: streamcoco
    volumes: ["state:/state"]
    init: true
    restart: unless-stopped

  prometheus:
    image: prom/prometheus:v2.53.0
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - ./prometheus:/etc/prometheus:ro
      - prometheus:/prometheus
    restart: unless-stopped

  grafana:
    image: grafana/grafana:12.4.0
    ports: ["127.0.0.1:3001:3000"]
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_AUTH_BASIC_ENABLED: "false"
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/overview.json
    volumes:
      - ./grafana/provisioning:/etc/grafana/provisioning:ro
      - ./grafana/dashboards:/etc/grafana/dashboards:ro
    depends_on: [prometheus]
    restart: unless-stopped

volumes:
  state:
  prometheus:
