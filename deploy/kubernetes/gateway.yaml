# OpenAI's API and the page. It has pods of its own, so that a session outlives a server's pod.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: delayed-fusion-gateway
spec:
  replicas: 2
  selector:
    matchLabels: { app: delayed-fusion-gateway }
  template:
    metadata:
      labels: { app: delayed-fusion-gateway }
    spec:
      terminationGracePeriodSeconds: 135
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: gateway
          image: delayed-fusion:0.6.0 # As in server.yaml.
          command: ["delayed-fusion", "gateway"]
          args: ["--url", "delayed-fusion:8001", "--host", "0.0.0.0", "--drain-seconds", "120"]
          env:
            - name: DELAYED_FUSION_SECRET
              valueFrom:
                secretKeyRef: { name: delayed-fusion, key: secret }
          ports:
            - { name: api, containerPort: 8080 }
          resources:
            requests: { cpu: "1", memory: 1Gi, ephemeral-storage: 20Gi } # Uploads wait on disk.
            limits: { memory: 8Gi }
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
          readinessProbe:
            httpGet: { path: /health, port: api }
            periodSeconds: 5
          livenessProbe:
            httpGet: { path: /, port: api }
            periodSeconds: 10
            timeoutSeconds: 5
---
apiVersion: v1
kind: Service
metadata:
  name: delayed-fusion-gateway
spec:
  selector: { app: delayed-fusion-gateway }
  ports:
    - { name: api, port: 8080, targetPort: api }
