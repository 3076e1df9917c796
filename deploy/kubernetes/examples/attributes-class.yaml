# Settings that can change on a live volume. Needs Kubernetes 1.34. To give them to a claim:
#   kubectl patch pvc data --patch '{"spec": {"volumeAttributesClassName": "protected"}}'
# The array then keeps the volume until the claim moves to the other class.
apiVersion: storage.k8s.io/v1
kind: VolumeAttributesClass
metadata:
  name: protected
driverName: iscsi.lunar.csi
parameters:
  description: Production data
  deletionProtection: "true"
---
apiVersion: storage.k8s.io/v1
kind: VolumeAttributesClass
metadata:
  name: unprotected
driverName: iscsi.lunar.csi
parameters:
  deletionProtection: "false"
