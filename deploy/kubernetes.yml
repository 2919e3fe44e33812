# A replica group of three. It needs the image, and a secret; see docs/install.md.
apiVersion: v1
kind: Service
metadata:
  name: weir-peers
spec:
  clusterIP: None
  # A node is not ready until it has found its peers.
  publishNotReadyAddresses: true
  selector: { app: weir }
  ports:
    - { name: peers, port: 4180 }
---
apiVersion: v1
kind: Service
metadata:
  name: weir
spec:
  selector: { app: weir }
  ports:
    - { name: nsq, port: 4150 }
    - { name: http, port: 4151 }
    - { name: lookup-tcp, port: 4160 }
    - { name: lookup-http, port: 4161 }
    - { name: admin, port: 4171 }
    - { name: amqp, port: 5672 }
    - { name: kubemq, port: 50000 }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: weir
spec:
  maxUnavailable: 1
  selector:
    matchLabels: { app: weir }
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: weir
spec:
  serviceName: weir-peers
  replicas: 3
  # No node is ready before a majority is up, so none may wait for another.
  podManagementPolicy: Parallel
  selector:
    matchLabels: { app: weir }
  template:
    metadata:
      labels: { app: weir }
    spec:
      # They would set WEIR_PORT and the like.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        fsGroup: 4150
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: { type: RuntimeDefault }
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels: { app: weir }
      containers:
        - name: weir
          image: weir:0.1.0
          command: [weir, serve, --data-path, /data]
          args: [--broadcast-address, $(POD).weir-peers.$(NAMESPACE).svc]
          env:
            - name: POD
              valueFrom:
                fieldRef: { fieldPath: metadata.name }
            - name: NAMESPACE
              valueFrom:
                fieldRef: { fieldPath: metadata.namespace }
            - name: WEIR_PEERS
              value: weir-0.weir-peers.$(NAMESPACE).svc,weir-1.weir-peers.$(NAMESPACE).svc,weir-2.weir-peers.$(NAMESPACE).svc
            - name: WEIR_PEER_SECRET_FILE
              value: /secrets/peer
            - name: WEIR_ADMIN_USER
              valueFrom:
                secretKeyRef: { name: weir, key: admin }
          livenessProbe:
            tcpSocket: { port: 4180 }
          readinessProbe:
            httpGet: { path: /health/ready, port: 4151 }
            periodSeconds: 2
            # A request is held while there is an election.
            timeoutSeconds: 3
          resources:
            requests: { cpu: "1", memory: 512Mi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: data, mountPath: /data }
            - { name: secrets, mountPath: /secrets, readOnly: true }
      volumes:
        - name: secrets
          secret:
            secretName: weir
            items: [{ key: peer, path: peer }]
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: { storage: 20Gi }
