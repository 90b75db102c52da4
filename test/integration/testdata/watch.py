"""Watches a namespace's ConfigMaps as the client's own examples do, and prints a line for each event.

    watch.py KUBECONFIG NAMESPACE [RESOURCE_VERSION]
"""

import sys

from kubernetes import client, config, watch

config.load_kube_config(sys.argv[1])
options = {"resource_version": sys.argv[3]} if len(sys.argv) > 3 else {}
try:
    for event in watch.Watch().stream(client.CoreV1Api().list_namespaced_config_map, sys.argv[2], **options):
        metadata = event["object"].metadata
        print(event["type"], metadata.name, metadata.resource_version, flush=True)
except client.ApiException as error:
    print("ERROR", error.status, flush=True)
