# Mutual CHAP. Leave out the two mutual keys for one-way CHAP. All classes of an array must use the same user.
# The controller needs leave to read the Secret, in the chart's values:
#   controller:
#     chapSecrets: [{namespace: lunar, name: chap}]
# For a class that the chart makes, chapSecret: chap does all of this but the Secret.
apiVersion: v1
kind: Secret
metadata:
  name: chap
  namespace: lunar
stringData:
  chapUser: cluster
  chapPassword: replace-this-1
  mutualChapUser: array
  mutualChapPassword: replace-this-2
---
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: lunar-chap
provisioner: iscsi.lunar.csi
volumeBindingMode: WaitForFirstConsumer
allowedTopologies: # the nodes where the driver has registered
  - matchLabelExpressions: [{key: iscsi.lunar.csi/node, values: ["true"]}]
allowVolumeExpansion: true
parameters:
  array: san2
  csi.storage.k8s.io/controller-publish-secret-name: chap
  csi.storage.k8s.io/controller-publish-secret-namespace: lunar
  csi.storage.k8s.io/node-stage-secret-name: chap
  csi.storage.k8s.io/node-stage-secret-namespace: lunar
