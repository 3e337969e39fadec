# One pod for each MIG instance, from none up to an A100's seven. Fill in REGISTRY, and make the secret first:
#   kubectl create secret generic sweeper --from-env-file=FILE    (SWEEPER_STORE, and the store's and MLflow's keys)
#   kubectl port-forward service/sweeps-head-svc 8265
# KubeRay makes Ray's token, and keeps it in a secret that is named after the cluster.
apiVersion: ray.io/v1
kind: RayCluster
metadata: {name: sweeps}
spec:
  rayVersion: "2.61.0"
  authOptions: {mode: token}
  enableInTreeAutoscaling: true
  autoscalerOptions: {version: v2, idleTimeoutSeconds: 300}
  headGroupSpec:
    serviceType: ClusterIP
    rayStartParams: {num-cpus: "0"}
    template:
      spec:
        securityContext: &user {runAsNonRoot: true, runAsUser: 1000}
        containers:
          - name: head
            image: REGISTRY/sweeper:cuda
            envFrom: [{secretRef: {name: sweeper}}]
            env: [{name: NVIDIA_VISIBLE_DEVICES, value: void}]
            resources:
              limits: {cpu: "2", memory: 6Gi}
  workerGroupSpecs:
    - groupName: mig
      replicas: 0
      minReplicas: 0
      maxReplicas: 7
      rayStartParams:
        num-gpus: "1"  # Ray's autoscaler does not count a MIG resource as a GPU
        resources: '"{\"accelerator_type:1g.5gb\": 1}"'
      template:
        spec:
          securityContext: *user
          tolerations: [{key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}]
          containers:
            - name: worker
              image: REGISTRY/sweeper:cuda
              envFrom: [{secretRef: {name: sweeper}}]
              resources:
                limits: {cpu: "2", memory: 8Gi, nvidia.com/mig-1g.5gb: "1"}
