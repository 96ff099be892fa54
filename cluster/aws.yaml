# ray up cluster/aws.yaml, after replacing each YOUR_ value. See docs/clusters.md.
cluster_name: rayrec
max_workers: 4
idle_timeout_minutes: 5

docker:
  image: YOUR_REGISTRY/rayrec:0.1.0
  container_name: rayrec
  run_options:
    - --env=RAYREC_STORAGE=s3://YOUR_BUCKET/rayrec
    - --env=RAY_AUTH_MODE=token
    - --shm-size=8g

# Every node needs the same token: ray get-auth-token --generate
file_mounts:
  ~/.ray/auth_token: ~/.ray/auth_token

head_node_type: head
available_node_types:
  head:
    resources: {CPU: 8}
    node_config:
      InstanceType: m6i.2xlarge
      BlockDeviceMappings: &disk [{DeviceName: /dev/sda1, Ebs: {VolumeSize: 200}}]
  gpu:
    min_workers: 0
    max_workers: 4
    resources: {CPU: 8, GPU: 1}
    node_config:
      InstanceType: g5.2xlarge
      IamInstanceProfile: {Name: YOUR_PROFILE_WITH_BUCKET_ACCESS}
      BlockDeviceMappings: *disk

provider: {type: aws, region: us-west-2}
auth: {ssh_user: ubuntu}

head_start_ray_commands:
  - ray stop
  - ray start --head --port=6379 --autoscaling-config=~/ray_bootstrap_config.yaml --disable-usage-stats
worker_start_ray_commands:
  - ray stop
  - ray start --address=$RAY_HEAD_IP:6379
