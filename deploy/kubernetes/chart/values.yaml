# Required: config.cluster, an array in arrays or config.arrays, and image.repository if it is empty below.

image:
  # Where you pushed the image that the Dockerfile builds, without a tag.
  repository: ""
  # Empty is the chart's appVersion. May end in @sha256:DIGEST.
  tag: ""
  # For the sidecars too.
  pullPolicy: IfNotPresent
# Names of Secrets in the release's namespace.
imagePullSecrets: []

# The driver's config file, as it is. The controller reloads it without a restart.
config:
  # Marks what this cluster owns on a shared array. Never change it.
  cluster: ""
  arrays: []
  # - name: san1
  #   type: linux
  #   endpoint: https://san1.example.com:8443
  #   caFile: /etc/lunar/san1/ca.crt
  #   tokenFile: /etc/lunar/san1/token
  #   topology: {topology.kubernetes.io/zone: a}

# More entries for config.arrays, each under its name. They follow that list's, in the order of their names.
# Helm merges maps and replaces lists, so each of these can come from a file of its own, as array-agent init writes.
arrays: {}
#  san2:
#    type: linux
#    endpoint: https://san2.example.com:8443
#    tokenFile: /etc/lunar/san2/token

# Each entry appears in the controller, and nowhere else, as the directory /etc/lunar/NAME.
credentials: {}
#  san1:
#    existingSecret: lunar-san1    # a Secret in the release's namespace: each key is a file
#  san2:
#    files:                        # or the chart makes the Secret
#      token: ...

storageClasses:
  - name: lunar
    # default: false
    # fsType: ext4                 # or xfs
    # reclaimPolicy: Delete
    # volumeBindingMode: WaitForFirstConsumer
    # allowVolumeExpansion: true
    # chapSecret: NAME             # a Secret in the release's namespace, which the controller may read
    # luksSecret: NAME             # turns on encryption; with chapSecret, another Secret, with the CHAP keys and the passphrase
    # parameters: {array: san1}
    # mountOptions: []
    # allowedTopologies: []        # unset, WaitForFirstConsumer allows the nodes where the driver has registered; [] allows all
    # annotations: {}

# Node labels to report as topology, beside those that the arrays' topology names.
topologyKeys: []

# Lets the scheduler see free space. An array that reports none would leave pods pending.
capacityTracking:
  enabled: false
  pollInterval: 1m

# Both need their CRDs and the snapshot controller, which are the cluster's and not this chart's.
# "auto" is true if the CRDs are there when Helm runs.
snapshots:
  enabled: auto
  classes:
    - name: lunar
      # default: false
      # deletionPolicy: Delete
groupSnapshots:
  enabled: auto
  classes:
    - name: lunar

# Leaves the controller's user and group to OpenShift, and lets the node's pod use the privileged constraint.
# "auto" is true if the cluster has security context constraints when Helm runs.
openShift:
  enabled: auto

# The kubelet's --root-dir, as its real path and not a link to it.
#   kubeadm, k3s, RKE2, RKE    /var/lib/kubelet
#   RKE with /opt/rke prefix   /opt/rke/var/lib/kubelet
#   k0s                        /var/lib/k0s/kubelet
#   microk8s                   /var/snap/microk8s/common/var/lib/kubelet
kubeletDir: /var/lib/kubelet

# Fences a lost node and moves its pods, and restarts a pod whose volume has died. For that the controller may delete pods.
# The annotation iscsi.lunar.csi/failover: "false" on a claim or a class opts out. See docs/using/failover.md.
failover: false
failoverTimes:
  # How long a Node must be not ready.
  grace: 30s
  # The same, and no shorter, while the node may still be connected to the array.
  connectedGrace: 5m

# Scheduled backups to a restic repository. See docs/using/runbook.md.
backup:
  # In cron's form, such as "30 2 * * *". Empty is off.
  schedule: ""
  timeZone: Etc/UTC
  # The claims, in any namespace: KEY=VALUE, KEY!=VALUE, KEY or !KEY, joined by commas.
  selector: iscsi.lunar.csi/backup=true
  # A Secret in the release's namespace, with RESTIC_REPOSITORY, RESTIC_PASSWORD and the store's credentials.
  secret: lunar-backup
  # For each claim: last, hourly, daily, weekly, monthly and yearly. Helm merges yours with these, so turn one off with 0.
  # If all are 0, nothing expires.
  keep: {daily: 7, weekly: 4}
  # Reads each backup back, which doubles the traffic.
  verify: false
  # Volumes that are read at once.
  parallel: 2
  # The longest wait for a snapshot, or for its copy. Raise it for an array that copies all the data, as OCI and Ceph do.
  timeout: 15m
  # The age at which a claim's last backup is late: the schedule's longest gap, plus the time that a run takes.
  lateAfter: 26h

# Events on a claim when its health changes, and on a Node that fails a check.
# For these the nodes may get a PersistentVolume by its name, and create events.
events:
  enabled: true

# The first two need the Prometheus Operator's CRDs. Set the labels that your Prometheus or Grafana selects.
monitoring:
  podMonitor:
    enabled: false
    interval: 30s
    labels: {}
  alerts:
    enabled: false
    labels: {}
  # A ConfigMap for Grafana's sidecar.
  dashboard:
    enabled: false
    labels: {grafana_dashboard: "1"}

# 4 logs each call and each host command.
logLevel: 2

controller:
  # One is active, and the others stand by.
  replicas: 2
  # Has a drain evict one replica at a time. With nowhere for the replicas to go, that drain would never end,
  # so "auto" is true only if Helm sees two nodes that surely take them.
  disruptionBudget: auto
  # The CHAP Secrets of StorageClasses made outside this chart. The controller can read no others.
  chapSecrets: []
  # - {namespace: lunar, name: chap}
  # For arrays that the pod network cannot reach.
  hostNetwork: false
  # Serves /healthz, /readyz and /metrics.
  httpPort: 9742
  resources:
    requests: {cpu: 10m, memory: 64Mi}
  priorityClassName: system-cluster-critical
  nodeSelector: {}
  tolerations: []
  # The replicas are spread over the nodes that they may use, unless this has a podAffinity or podAntiAffinity.
  affinity: {}
  podAnnotations: {}
  podLabels: {}

node:
  # Nodes whose kubelet directory is not the one above. A node belongs to the first pool that it matches.
  pools: []
  # - name: k0s
  #   label: example.com/distribution
  #   values: [k0s]
  #   kubeletDir: /var/lib/k0s/kubelet
  # oci has each node ask that cloud's metadata service for its instance ID. Empty asks none.
  cloud: ""
  # Installs Lunar's multipath settings for array-agent, TrueNAS, Ceph and Nimble disks. The host's own device sections win.
  installMultipathConfig: true
  # Volumes on one node. 0 is no limit.
  maxVolumes: 128
  # How often lost paths are added again, and mounted filesystems are trimmed. 0 is off.
  healInterval: 10s
  trimInterval: 24h
  # A directory on the host.
  stateDir: /var/lib/lunar
  # A port on the host's network. Serves /healthz, /readyz and /metrics.
  httpPort: 9743
  # Set no low memory limit: mkfs and cryptsetup run in this container.
  resources:
    requests: {cpu: 10m, memory: 64Mi}
  priorityClassName: system-node-critical
  nodeSelector: {}
  # A node without this pod can neither mount nor unmount a volume.
  tolerations:
    - operator: Exists
  maxUnavailable: 1
  podAnnotations: {}
  podLabels: {}

# The Kubernetes CSI sidecars. Each image is REGISTRY/NAME:TAG.
sidecars:
  # Kubernetes SIG Storage's registry, or your mirror of it.
  registry: registry.k8s.io/sig-storage
  resources:
    requests: {cpu: 10m, memory: 32Mi}
  # A timeout must outlast the array's slowest call, and workers are calls at once.
  provisioner: {name: csi-provisioner, tag: v6.3.0, timeout: 2m, workers: 16, extraArgs: []}
  attacher: {name: csi-attacher, tag: v4.12.0, timeout: 2m, workers: 16, extraArgs: []}
  # Disable it if no array can expand or modify a volume, since it then exits.
  resizer: {enabled: true, name: csi-resizer, tag: v2.2.0, timeout: 2m, workers: 4, extraArgs: []}
  snapshotter: {name: csi-snapshotter, tag: v8.6.0, timeout: 2m, workers: 4, extraArgs: []}
