# Retrains each night on the cluster of cluster.yaml.
apiVersion: v1
kind: ConfigMap
metadata:
  name: lmkl-job
data:
  job.toml: |
    out = "s3://bucket/models"

    [data]
    path = "s3://bucket/features.zarr"

    [cluster]
    scheduler = "tls://lmkl-scheduler:8786"
    tls_ca_file = "/tls/ca.pem"
    tls_cert = "/tls/cert.pem"
    tls_key = "/tls/key.pem"

    [retrain]
---
apiVersion: batch/v1
kind: CronJob
metadata:
  name: lmkl-retrain
spec:
  schedule: "0 2 * * *"
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      # A new pod continues the run. The lease of a killed one takes two minutes to lapse.
      # Another try cannot mend bad input (2) or a rejected candidate (3).
      backoffLimit: 6
      podFailurePolicy:
        rules: [{ action: FailJob, onExitCodes: { operator: In, values: [2, 3] } }]
      template:
        spec:
          restartPolicy: Never
          securityContext: { runAsNonRoot: true, runAsUser: 1000, fsGroup: 1000 }
          volumes:
            - { name: tls, secret: { secretName: lmkl-tls, defaultMode: 288 } }
            - { name: job, configMap: { name: lmkl-job } }
          containers:
            - name: driver
              image: lmkl-dask
              imagePullPolicy: IfNotPresent
              args: [lmkl, retrain, /job/job.toml, --json]
              envFrom: [{ secretRef: { name: lmkl-storage } }]
              volumeMounts:
                - { name: tls, mountPath: /tls, readOnly: true }
                - { name: job, mountPath: /job, readOnly: true }
              resources: { requests: { cpu: "1", memory: 4Gi } }
