# The metrics come from prometheus-adapter, with the rules in ../prometheus-adapter.yaml.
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
    - type: Pods
      pods:
        metric: { name: delayed_fusion_frontend_queue_milliseconds }
        target: { type: AverageValue, averageValue: "50" }
    # A replica refuses live streams at 0.75, before they queue.
    - type: Pods
      pods:
        metric: { name: delayed_fusion_live_load_ratio }
        target: { type: AverageValue, averageValue: 500m }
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
