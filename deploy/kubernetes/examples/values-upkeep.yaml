# Chart values, on top of values.yaml: volume health in Prometheus, and free space given back every six hours.
controller:
  podAnnotations: {prometheus.io/scrape: "true", prometheus.io/port: "9742"}
node:
  podAnnotations: {prometheus.io/scrape: "true", prometheus.io/port: "9743"}
  trimInterval: 6h
