global:
  scrape_interval: 15s
  evaluation_interval: 30s

rule_files:
  - rules.yml
  - alerts.yml
  - consume_alerts.yml

# To be paged, name your Alertmanager:
# alerting:
#   alertmanagers:
#     - static_configs:
#         - targets: ["alertmanager:9093"]

scrape_configs:
  - job_name: streamcoco  # StreamcocoDown looks for this name.
    static_configs:
      - targets: ["streamcoco:3000"]
    # When STREAMCOCO_TOKEN is set:
    # authorization:
    #   credentials_file: /etc/prometheus/streamcoco-token
  # For `streamcoco consume --metrics-port 9464`. StreamcocoConsumerDown looks for this name.
  # - job_name: streamcoco-consume
  #   static_configs:
  #     - targets: ["consumer:9464"]
