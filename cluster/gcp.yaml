# ray up cluster/gcp.yaml, after replacing each YOUR_ value. See docs/launching.md.
cluster_name: rayrec
max_workers: 4
idle_timeout_minutes: 5
auth_mode: token # ray up gives every node this machine's token

docker:
  image: YOUR_REGISTRY/rayrec:0.2.0
  container_name: rayrec
  run_options:
    - --env=RAYREC_STORAGE=gs://YOUR_BUCKET/rayrec
    - --env=RAY_AUTH_MODE=token
    - --ulimit=nofile=65536:65536
    - --shm-size=8g

initialization_commands:
  - >-
    (command -v docker && command -v nvidia-ctk) || (sudo apt-get update &&
    sudo apt-get -o DPkg::Lock::Timeout=600 install -y docker.io nvidia-container-toolkit)
  - sudo docker info | grep -q nvidia || (sudo nvidia-ctk runtime configure --runtime=docker && sudo systemctl restart docker)
  - sudo usermod -aG docker $USER && sudo chown $USER /var/run/docker.sock # a group reaches only new sessions
  - gcloud auth configure-docker --quiet $(echo YOUR_REGISTRY | cut -d/ -f1)
setup_commands: [] # the image has Ray and rayrec
head_setup_commands: [pip install google-api-python-client] # for the autoscaler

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
          initializeParams:
            diskSizeGb: 200
            diskType: zones/us-central1-a/diskTypes/pd-balanced
            sourceImage: projects/deeplearning-platform-release/global/images/family/common-cu129-ubuntu-2204-nvidia-580
      # The head needs it too: Ray's default account cannot look the bucket up, or pull the image.
      serviceAccounts: &account
        - email: YOUR_SERVICE_ACCOUNT
          scopes: [https://www.googleapis.com/auth/cloud-platform]
  gpu:
    min_workers: 0
    max_workers: 4
    resources: {CPU: 8, GPU: 1}
    node_config:
      machineType: g2-standard-8
      disks: *disks
      scheduling: [{onHostMaintenance: TERMINATE}]
      serviceAccounts: *account

provider: {type: gcp, region: us-central1, availability_zone: us-central1-a, project_id: YOUR_PROJECT}
auth: {ssh_user: ubuntu}

head_start_ray_commands:
  - ray stop
  - ray start --head --port=6379 --autoscaling-config=~/ray_bootstrap_config.yaml --disable-usage-stats
worker_start_ray_commands:
  - ray stop
  - ray start --address=$RAY_HEAD_IP:6379
