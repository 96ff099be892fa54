# ray up cluster/gcp.yaml, after replacing each YOUR_ value. See docs/clusters.md.
cluster_name: rayrec
max_workers: 4
idle_timeout_minutes: 5

docker:
  image: YOUR_REGISTRY/rayrec:0.1.0
  container_name: rayrec
  run_options:
    - --env=RAYREC_STORAGE=gs://YOUR_BUCKET/rayrec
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
      machineType: n2-standard-8
      disks: &disks
        - boot: true
          autoDelete: true
          type: PERSISTENT
          initializeParams: {diskSizeGb: 200, sourceImage: YOUR_IMAGE_WITH_DOCKER_AND_NVIDIA_DRIVERS}
  gpu:
    min_workers: 0
    max_workers: 4
    resources: {CPU: 8, GPU: 1}
    node_config:
      machineType: g2-standard-8
      disks: *disks
      scheduling: [{onHostMaintenance: TERMINATE}]
      serviceAccounts:
        - email: YOUR_ACCOUNT_WITH_BUCKET_ACCESS
          scopes: [https://www.googleapis.com/auth/cloud-platform]

provider: {type: gcp, region: us-central1, availability_zone: us-central1-a, project_id: YOUR_PROJECT}
auth: {ssh_user: ubuntu}

head_start_ray_commands:
  - ray stop
  - ray start --head --port=6379 --autoscaling-config=~/ray_bootstrap_config.yaml --disable-usage-stats
worker_start_ray_commands:
  - ray stop
  - ray start --address=$RAY_HEAD_IP:6379
