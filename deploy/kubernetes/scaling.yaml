# The metric comes from prometheus-adapter, with the rule in ../prometheus-adapter.yaml.
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: delayed-fusion
spec:
  scaleTargetRef: { apiVersion: apps/v1, kind: Deployment, name: delayed-fusion }
  minReplicas: 2
  maxReplicas: 8
  metrics:
    - type: Pods
      pods:
        metric: { name: delayed_fusion_queue_milliseconds }
        target: { type: AverageValue, averageValue: "100" }
  behavior:
    scaleDown: { stabilizationWindowSeconds: 600 }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: delayed-fusion
spec:
  maxUnavailable: 1
  selector:
    matchLabels: { app: delayed-fusion }
