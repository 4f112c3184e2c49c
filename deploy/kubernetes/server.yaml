apiVersion: apps/v1
kind: Deployment
metadata:
  name: delayed-fusion
spec:
  # As long as the startup probe allows. After this, a rollout counts as failed.
  progressDeadlineSeconds: 3000
  selector:
    matchLabels: { app: delayed-fusion }
  strategy:
    rollingUpdate: { maxUnavailable: 0, maxSurge: 1 }
  template:
    metadata:
      labels: { app: delayed-fusion }
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "8002"
    spec:
      # Longer than --drain-seconds. A stream that outlasts both resumes on another replica.
      terminationGracePeriodSeconds: 135
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        fsGroup: 10001
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: server
          image: delayed-fusion:0.6.0 # Push the image, and put its name here.
          # A pod sees all of its node's cores, so the processes are counted here, for the request below.
          args: ["--host", "0.0.0.0", "--drain-seconds", "120",
                 "--frontend-instances", "3", "--search-instances", "8"]
          env:
            - name: DELAYED_FUSION_SECRET
              valueFrom:
                secretKeyRef: { name: delayed-fusion, key: secret }
            - name: HF_TOKEN # For a gated model.
              valueFrom:
                secretKeyRef: { name: delayed-fusion, key: hf-token, optional: true }
          ports:
            - { name: http, containerPort: 8000 }
            - { name: grpc, containerPort: 8001 }
            - { name: metrics, containerPort: 8002 }
          resources:
            requests: { cpu: "16", memory: 20Gi, nvidia.com/gpu: 1 }
            limits: { memory: 32Gi, nvidia.com/gpu: 1 }
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
          # The first start exports the models and builds the engine. With --tls-cert, give each
          # probe `scheme: HTTPS`.
          startupProbe:
            httpGet: { path: /v2/health/ready, port: http }
            periodSeconds: 10
            failureThreshold: 270
          readinessProbe:
            httpGet: { path: /v2/health/ready, port: http }
            periodSeconds: 5
          livenessProbe:
            httpGet: { path: /v2/health/live, port: http }
            periodSeconds: 10
            timeoutSeconds: 5
          volumeMounts:
            - { name: shared-memory, mountPath: /dev/shm }
            - { name: cache, mountPath: /cache }
      volumes:
        - name: shared-memory
          emptyDir: { medium: Memory, sizeLimit: 8Gi }
        # A volume for each pod, since the usual storage classes cannot share one. It holds a 7B LLM
        # twice: as downloaded, and as exported.
        - name: cache
          ephemeral:
            volumeClaimTemplate:
              spec:
                accessModes: [ReadWriteOnce]
                resources:
                  requests: { storage: 60Gi }
---
# It balances connections. Put a gRPC balancer before it to balance the streams of one client.
apiVersion: v1
kind: Service
metadata:
  name: delayed-fusion
spec:
  selector: { app: delayed-fusion }
  ports:
    - { name: grpc, port: 8001, targetPort: grpc, appProtocol: kubernetes.io/h2c }
    - { name: http, port: 8000, targetPort: http }
