# Run Prometheus on Ray's head node, with this file beside the token:
#   cp deploy/monitoring/prometheus.yml ~/.ray/
#   prometheus --config.file ~/.ray/prometheus.yml --web.listen-address 127.0.0.1:9090
global:
  scrape_interval: 5s

scrape_configs:
  - job_name: ray
    authorization: # without the token, every node answers 401
      type: Bearer
      credentials_file: auth_token # relative to this file
    file_sd_configs: # Ray keeps this list of its nodes up to date while the dashboard runs
      - files: [/tmp/ray/session_latest/prom_metrics_service_discovery.json]
        refresh_interval: 5s
