# yaml-language-server: $schema=catsweep.schema.json
cluster:
  address: local  # start Ray on this machine; auto or HOST:PORT joins a cluster
storage: results  # a folder, relative to this file, or s3://BUCKET/PREFIX
sweeps:
  - sweep.yaml
