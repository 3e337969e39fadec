# RAY_AUTH_TOKEN=... ray up docker/gcp.yaml; then ray dashboard docker/gcp.yaml, which tunnels it to loopback.
# Fill in what is in CAPITALS. The nodes reach the bucket through their service account, so there are no keys.
cluster_name: sweeper
max_workers: 8
idle_timeout_minutes: 5
provider: {type: gcp, region: us-central1, availability_zone: us-central1-a, project_id: PROJECT}
auth: {ssh_user: ubuntu}
auth_mode: token
docker:
  image: REGISTRY/sweeper:cuda
  container_name: sweeper
  run_options: ["--ulimit nofile=65536:65536", "--env SWEEPER_STORE=gs://BUCKET/sweeps", "--env SWEEPER_MACHINE_ROLE=1"]
head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0}
    node_config:
      machineType: n2-standard-4
      disks: &disks
        - boot: true
          autoDelete: true
          type: PERSISTENT
          initializeParams: {diskSizeGb: 150, sourceImage: IMAGE_WITH_DOCKER_AND_NVIDIA_DRIVER}
  a100:
    min_workers: 0
    max_workers: 8
    resources: {CPU: 12, GPU: 1, "accelerator_type:A100": 1}
    node_config:
      machineType: a2-highgpu-1g
      disks: *disks
      scheduling: {preemptible: true, onHostMaintenance: TERMINATE}
      serviceAccounts:
        - email: ray-autoscaler-sa-v1@PROJECT.iam.gserviceaccount.com
          scopes: [https://www.googleapis.com/auth/cloud-platform]
setup_commands: []
head_setup_commands: []
head_start_ray_commands:
  - ray stop
  - ray start --head --port=6379 --autoscaling-config=~/ray_bootstrap_config.yaml --dashboard-host=127.0.0.1
worker_start_ray_commands:
  - ray stop
  - ray start --address=$RAY_HEAD_IP:6379
