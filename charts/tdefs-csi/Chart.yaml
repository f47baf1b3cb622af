apiVersion: v2
name: tdefs-csi
description: Encrypted node-local volumes for databases
type: application
version: 0.2.0
appVersion: 0.2.0
kubeVersion: ">=1.34.0-0"
