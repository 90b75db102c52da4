# Needs `kubectl apply -k config/cachepolicy` first.
apiVersion: holdfast.io/v1alpha1
kind: CachePolicy
metadata:
  name: shops
spec:
  nodeSelector:
    matchLabels:
      example.com/site: shop
  clients:
    # A technician looks at more than one namespace.
    - name: kubectl
      listConflict: keep-both
  neverStore:
    - payments.example.com
