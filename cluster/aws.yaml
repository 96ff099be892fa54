# ray up cluster/aws.yaml, after replacing each YOUR_ value. See docs/launching.md.
cluster_name: rayrec
max_workers: 4
idle_timeout_minutes: 5
auth_mode: token # ray up gives every node this machine's token

docker:
  image: YOUR_REGISTRY/rayrec:0.2.0
  container_name: rayrec
  run_options:
    - --env=RAYREC_STORAGE=s3://YOUR_BUCKET/rayrec
    - --env=RAY_AUTH_MODE=token
    - --ulimit=nofile=65536:65536
    - --shm-size=8g

initialization_commands:
  - aws ecr get-login-password --region us-west-2 | docker login --username AWS --password-stdin YOUR_REGISTRY
setup_commands: [] # the image has Ray and rayrec
head_setup_commands: [pip install boto3] # for the autoscaler

head_node_type: head
available_node_types:
  head:
    resources: {CPU: 8}
    node_config:
      InstanceType: m6i.2xlarge
      # The newest Deep Learning Base AMI. Ray's default has a driver that is too old for torch.
      ImageId: &image resolve:ssm:/aws/service/deeplearning/ami/x86_64/base-oss-nvidia-driver-gpu-ubuntu-22.04/latest/ami-id
      # The head needs it too: Ray's default role cannot pass a profile to workers, or pull the image.
      IamInstanceProfile: &profile {Name: YOUR_PROFILE}
      BlockDeviceMappings: &disk [{DeviceName: /dev/sda1, Ebs: {VolumeSize: 200}}]
  gpu:
    min_workers: 0
    max_workers: 4
    resources: {CPU: 8, GPU: 1}
    node_config:
      InstanceType: g5.2xlarge
      ImageId: *image
      IamInstanceProfile: *profile
      BlockDeviceMappings: *disk

provider: {type: aws, region: us-west-2}
auth: {ssh_user: ubuntu}

head_start_ray_commands:
  - ray stop
  - ray start --head --port=6379 --autoscaling-config=~/ray_bootstrap_config.yaml --disable-usage-stats
worker_start_ray_commands:
  - ray stop
  - ray start --address=$RAY_HEAD_IP:6379
