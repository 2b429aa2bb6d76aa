# Needs the Dask operator, the image of deploy/Dockerfile where the nodes can pull it, and:
#   deploy/certificates.sh tls && kubectl create secret generic lmkl-tls --from-file=tls
#   kubectl create secret generic lmkl-storage --from-env-file=aws.env
# The operator cannot speak TLS to the scheduler, so do not add a DaskAutoscaler.
apiVersion: kubernetes.dask.org/v1
kind: DaskCluster
metadata:
  name: lmkl
spec:
  scheduler:
    spec:
      securityContext: &user { runAsNonRoot: true, runAsUser: 1000, fsGroup: 1000 }
      volumes: &volumes [{ name: tls, secret: { secretName: lmkl-tls, defaultMode: 288 } }]
      containers:
        - name: scheduler
          image: lmkl-dask
          imagePullPolicy: IfNotPresent
          args:
            - dask
            - scheduler
            - --protocol=tls
            - --port=8786
            - --no-dashboard
            - --dashboard-address=:8787
            - --tls-ca-file=/tls/ca.pem
            - --tls-cert=/tls/cert.pem
            - --tls-key=/tls/key.pem
          # The operator scales down only if this port answers. It serves nothing but /health.
          env:
            - name: DASK_DISTRIBUTED__SCHEDULER__HTTP__ROUTES
              value: '["distributed.http.health"]'
          ports:
            - { name: tcp-comm, containerPort: 8786, protocol: TCP }
            - { name: http-dashboard, containerPort: 8787, protocol: TCP }
          volumeMounts: &mounts [{ name: tls, mountPath: /tls, readOnly: true }]
          resources: { requests: { cpu: "1", memory: 2Gi } }
    service:
      type: ClusterIP
      selector: { dask.org/cluster-name: lmkl, dask.org/component: scheduler }
      ports:
        - { name: tcp-comm, protocol: TCP, port: 8786, targetPort: tcp-comm }
        - { name: http-dashboard, protocol: TCP, port: 8787, targetPort: http-dashboard }
  worker:
    replicas: 4
    spec:
      securityContext: *user
      volumes: *volumes
      containers:
        - name: worker
          image: lmkl-dask
          imagePullPolicy: IfNotPresent
          args:
            - dask
            - worker
            - tls://lmkl-scheduler:8786
            - --name=$(DASK_WORKER_NAME)
            - --dashboard-address=127.0.0.1:0
            - --tls-ca-file=/tls/ca.pem
            - --tls-cert=/tls/cert.pem
            - --tls-key=/tls/key.pem
          envFrom: [{ secretRef: { name: lmkl-storage } }]
          volumeMounts: *mounts
          resources: { limits: { cpu: "4", memory: 16Gi } }
