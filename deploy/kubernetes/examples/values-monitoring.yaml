# Chart values, on top of values.yaml, for a cluster with the Prometheus Operator and Grafana.
monitoring:
  podMonitor:
    enabled: true
    # Whatever your Prometheus selects: its podMonitorSelector and ruleSelector say.
    labels: {release: prometheus}
  alerts:
    enabled: true
    labels: {release: prometheus}
  dashboard:
    enabled: true
