apiVersion: v2
name: lunar
description: A CSI driver for iSCSI arrays
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.30.0-0"
keywords: [csi, iscsi, storage]
