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
    # It lists one resource with several selectors.
    - name: traefik
      listConflict: keep-both
  neverStore:
    - payments.example.com
