# Chart values, on top of values.yaml: an array in each zone, and a scheduler that knows their free space.
config:
  arrays:
    - name: san1
      type: linux
      endpoint: https://san1.example.com:8443
      caFile: /etc/lunar/san1/ca.crt
      tokenFile: /etc/lunar/san1/token
      topology: {topology.kubernetes.io/zone: a}
    - name: san2
      type: linux
      endpoint: https://san2.example.com:8443
      caFile: /etc/lunar/san2/ca.crt
      tokenFile: /etc/lunar/san2/token
      topology: {topology.kubernetes.io/zone: b}
credentials:
  san2:
    existingSecret: lunar-san2
capacityTracking:
  enabled: true
