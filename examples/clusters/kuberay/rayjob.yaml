# For KubeRay 1.6 or later: a head that trains nothing, and up to four GPU workers. They go when the launch ends.
# Replace each CHANGE-ME, here and in cluster.yaml.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: catsweep
spec:
  entrypoint: catsweep launch /sweeps/cluster.yaml  # runs on the head
  backoffLimit: 2  # a retry gets a new cluster, and resumes from the storage
  shutdownAfterJobFinishes: true
  ttlSecondsAfterFinished: 60
  rayClusterSpec:
    rayVersion: "2.61.0"
    authOptions: {mode: token}  # KubeRay makes the token and gives it to the pods
    enableInTreeAutoscaling: true
    autoscalerOptions: {idleTimeoutSeconds: 300}
    headGroupSpec:
      rayStartParams: {num-cpus: "0", disable-usage-stats: "true"}
      template:
        spec:
          containers:
            - name: head
              image: CHANGE-ME/catsweep:1
              envFrom:
                - secretRef: {name: catsweep-s3}
              resources:
                requests: {cpu: "2", memory: 8Gi}
                limits: {cpu: "2", memory: 8Gi}
              volumeMounts:
                - {name: sweeps, mountPath: /sweeps}
          volumes:
            - name: sweeps
              configMap: {name: catsweep-sweeps}
    workerGroupSpecs:
      - groupName: gpu
        replicas: 0
        minReplicas: 0
        maxReplicas: 4
        rayStartParams: {}  # CPUs and GPUs are taken from the limits
        template:
          spec:
            containers:
              - name: worker
                image: CHANGE-ME/catsweep:1
                envFrom:
                  - secretRef: {name: catsweep-s3}
                resources:
                  requests: {cpu: "3", memory: 12Gi, nvidia.com/gpu: 1}
                  limits: {cpu: "3", memory: 12Gi, nvidia.com/gpu: 1}
            tolerations:
              - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
