apiVersion: apps/v1
kind: Deployment
metadata:
  name: delayed-fusion
spec:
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
          image: delayed-fusion:0.4.0 # Push the image, and put its name here.
          args: ["--host", "0.0.0.0", "--drain-seconds", "120"]
          env:
            - name: DELAYED_FUSION_SECRET
              valueFrom:
                secretKeyRef: { name: delayed-fusion, key: secret }
          ports:
            - { name: http, containerPort: 8000 }
            - { name: grpc, containerPort: 8001 }
            - { name: metrics, containerPort: 8002 }
          resources:
            requests: { cpu: "6", memory: 12Gi, nvidia.com/gpu: 1 }
            limits: { memory: 24Gi, nvidia.com/gpu: 1 }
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
          emptyDir: { medium: Memory, sizeLimit: 2Gi }
        - name: cache
          persistentVolumeClaim: { claimName: delayed-fusion-cache }
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: delayed-fusion-cache
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests: { storage: 30Gi }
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
