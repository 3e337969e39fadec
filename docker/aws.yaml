# RAY_AUTH_TOKEN=... ray up docker/aws.yaml; then ray dashboard docker/aws.yaml, which tunnels it to loopback.
# Fill in what is in CAPITALS. The nodes reach the bucket through their instance profile, so there are no keys.
cluster_name: sweeper
max_workers: 2
idle_timeout_minutes: 5
provider: {type: aws, region: us-east-1, cache_stopped_nodes: false}
auth: {ssh_user: ubuntu}
auth_mode: token
docker:
  image: REGISTRY/sweeper:cuda
  container_name: sweeper
  run_options: ["--ulimit nofile=65536:65536", "--env SWEEPER_STORE=s3://BUCKET/sweeps", "--env AWS_REGION=us-east-1",
                "--env SWEEPER_MACHINE_ROLE=1"]
head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0}
    node_config:
      InstanceType: m6i.xlarge
      IamInstanceProfile: {Name: PROFILE_THAT_CAN_WRITE_THE_BUCKET_LAUNCH_INSTANCES_AND_PASS_THE_WORKERS_ROLE}
      ImageId: AMI_WITH_DOCKER_AND_NVIDIA_DRIVER
      BlockDeviceMappings: [{DeviceName: /dev/sda1, Ebs: {VolumeSize: 150}}]
  a100:
    min_workers: 0
    max_workers: 2
    resources: {CPU: 96, GPU: 8, "accelerator_type:A100": 1}
    node_config:
      InstanceType: p4d.24xlarge
      ImageId: AMI_WITH_DOCKER_AND_NVIDIA_DRIVER
      BlockDeviceMappings: [{DeviceName: /dev/sda1, Ebs: {VolumeSize: 150}}]
      IamInstanceProfile: {Name: PROFILE_THAT_CAN_WRITE_THE_BUCKET}
      InstanceMarketOptions: {MarketType: spot}
setup_commands: []
head_setup_commands: []
head_start_ray_commands:
  - ray stop
  - ray start --head --port=6379 --autoscaling-config=~/ray_bootstrap_config.yaml --dashboard-host=127.0.0.1
worker_start_ray_commands:
  - ray stop
  - ray start --address=$RAY_HEAD_IP:6379
