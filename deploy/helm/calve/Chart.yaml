apiVersion: v2
name: calve
description: Coordinators and workers of Calve, an Apache Iceberg lakehouse
type: application
version: 0.1.0
appVersion: 0.1.0
# For the sleep action of preStop.
kubeVersion: ">=1.30.0-0"
