# What Lunar can do, for Kubernetes' external storage suite. This is a Go template: cases.go fills it in for each case.
StorageClass: {FromExistingClassName: "{{ .Class }}"}
SnapshotClass: {FromExistingClassName: lunar}
VolumeAttributesClass: {FromExistingClassName: unprotected}
ClientNodeName: "{{ .Node }}"
DriverInfo:
  Name: iscsi.lunar.csi
  SupportedFsType: {"": {}, ext4: {}, xfs: {}}
  SupportedMountOption: {noatime: {}, nodev: {}}
  SupportedSizeRange: {Min: 1Gi}
  # Without it, the case that writes files of various sizes writes none.
  MaxFileSize: 104857600
  TopologyKeys: [{{ .TopologyKey }}]
  Capabilities:
    persistence: true
    block: true
    exec: true
    fsGroup: true
    multipods: true
    multiplePVsSameID: true
    readWriteOncePod: true
    capReadOnlyMany: true
    # Lunar refuses a filesystem that several nodes would write.
    RWX: {{ .RawBlock }}
    snapshotDataSource: true
    pvcDataSource: true
    groupSnapshot: true
    controllerExpansion: true
    nodeExpansion: true
    onlineExpansion: true
    offlineExpansion: true
    volumeLimits: true
    topology: true
    capacity: true
    # The kubelet applies fsGroup.
    volumeMountGroup: false

  # Sizes and limits for two emulated nodes. Speed is for the benchmarks to judge.
  StressTestOptions: {NumPods: 4, NumRestarts: 2}
  VolumeSnapshotStressTestOptions: {NumPods: 2, NumSnapshots: 4}
  VolumeModifyStressTestOptions: {NumPods: 4}
  PerformanceTestOptions:
    ProvisioningOptions:
      VolumeSize: 1Gi
      Count: 8
      # Two minutes in nanoseconds, and volumes a second.
      ExpectedMetrics: {AvgLatency: 120000000000, Throughput: 0.04}
Timeouts:
  PodStart: 10m
  PodDelete: 10m
  ClaimProvision: 10m
  DataSourceProvision: 10m
  PVDelete: 10m
