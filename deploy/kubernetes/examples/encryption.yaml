# LUKS2 on the node: the array sees only cipher text. Losing the passphrase loses the data.
# docs/using/data-services.md tells how to rotate it.
apiVersion: v1
kind: Secret
metadata:
  name: luks
  namespace: lunar
stringData:
  luksPassphrase: replace-this-passphrase
---
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: lunar-encrypted
provisioner: iscsi.lunar.csi
volumeBindingMode: WaitForFirstConsumer
allowedTopologies: # the nodes where the driver has registered
  - matchLabelExpressions: [{key: iscsi.lunar.csi/node, values: ["true"]}]
allowVolumeExpansion: true
parameters:
  array: san1
  encryption: luks2
  csi.storage.k8s.io/node-stage-secret-name: luks
  csi.storage.k8s.io/node-stage-secret-namespace: lunar
