# In this folder:
#   ./certificates.sh tls && mkdir work    # both must belong to user 1000; put job.toml in work
#   docker compose up --detach
#   docker compose run --rm driver
name: lmkl

x-member: &member
  image: lmkl-dask
  build: { context: .., dockerfile: deploy/Dockerfile }
  volumes: ["./tls:/tls:ro", "./work:/work"]

services:
  scheduler:
    <<: *member
    restart: unless-stopped
    ports: ["127.0.0.1:8786:8786"]
    command: >
      dask scheduler --protocol tls --port 8786 --dashboard-address 127.0.0.1:8787
      --tls-ca-file /tls/ca.pem --tls-cert /tls/cert.pem --tls-key /tls/key.pem
  worker:
    <<: *member
    restart: unless-stopped
    depends_on: [scheduler]
    deploy: { replicas: 2, resources: { limits: { cpus: "2", memory: 8G } } }
    command: >
      dask worker tls://scheduler:8786 --dashboard-address 127.0.0.1:0
      --tls-ca-file /tls/ca.pem --tls-cert /tls/cert.pem --tls-key /tls/key.pem
  driver:
    <<: *member
    profiles: [job]
    depends_on: [worker]
    command: >
      lmkl retrain /work/job.toml --scheduler tls://scheduler:8786
      --tls-ca-file /tls/ca.pem --tls-cert /tls/cert.pem --tls-key /tls/key.pem
