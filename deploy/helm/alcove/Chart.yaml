apiVersion: v2
name: alcove
description: A self-hosted sandbox server for AI agents, as a cluster on PostgreSQL and S3
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.25.0-0"
