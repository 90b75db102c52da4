apiVersion: v2
name: holdfast
description: Keeps Kubernetes edge nodes working while their API server is out of reach
home: https://github.com/holdfast-edge/holdfast
# make dist sets version and appVersion to the release's.
version: 0.0.0
