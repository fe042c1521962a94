# For KubeRay: a head that trains nothing, and up to four GPU workers. They are deleted when the launch ends.
#
# You need KubeRay 1.6 or later, GPU nodes with NVIDIA's device plugin, a bucket and an image registry. The nodes'
# driver must suit the image's torch, whose default build needs 580 or later. Replace each CHANGE-ME, here and in
# cluster.yaml. Put AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and AWS_DEFAULT_REGION in ~/s3.env, one NAME=value a line.
# Then, from the root of the clone:
#
#   docker build -f examples/clusters/kuberay/Dockerfile -t REGISTRY/catsweep:1 . && docker push REGISTRY/catsweep:1
#   cd examples/clusters/kuberay
#   kubectl create secret generic catsweep-s3 --from-env-file="$HOME/s3.env"
#   kubectl create configmap catsweep-sweeps --from-file=cluster.yaml --from-file=ablation.yaml
#   kubectl apply -f rayjob.yaml
#   kubectl logs -f job/catsweep     # once the head is up
#   kubectl delete -f rayjob.yaml    # before applying it again, which resumes the sweep
#
# A trainable of your own goes into the ConfigMap beside its sweep file. What it imports goes into the image.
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
