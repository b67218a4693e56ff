# `ray up deploy/cluster.yaml`: a head on AWS, which starts runners and GPU learners as jobs ask for them.
cluster_name: rllib-ntk
auth_mode: token # `ray up` copies this machine's token to every node
max_workers: 10
idle_timeout_minutes: 5

provider:
  type: aws
  region: us-west-2
  cache_stopped_nodes: false
auth:
  ssh_user: ubuntu

docker: # the images of deploy/Dockerfile, pushed where the nodes can pull them
  container_name: rllib-ntk
  image: registry.example.com/rllib-ntk:0.1.0-cpu
  run_options: ["--ulimit nofile=65536:65536"]

head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0} # keeps runners and trials off the head
    node_config:
      InstanceType: m6i.xlarge
      BlockDeviceMappings: &disk [{DeviceName: /dev/sda1, Ebs: {VolumeSize: 200}}]
  runner:
    min_workers: 0
    max_workers: 8
    resources: {}
    node_config:
      InstanceType: c6i.4xlarge
      IamInstanceProfile: &role {Name: rllib-ntk-worker} # yours, for the bucket. The launcher gives only the head one.
      InstanceMarketOptions: {MarketType: spot} # a lost runner is replaced, and the run goes on
      BlockDeviceMappings: *disk
  learner:
    min_workers: 0
    max_workers: 2
    resources: {}
    docker:
      worker_image: registry.example.com/rllib-ntk:0.1.0-gpu
    node_config:
      InstanceType: g5.xlarge
      ImageId: ami-0123456789abcdef0 # yours, with Docker and NVIDIA driver 580. The launcher's own is too old.
      IamInstanceProfile: *role
      BlockDeviceMappings: *disk

file_mounts: {}
cluster_synced_files: []

# Left out, these would take Ray's defaults, which install a nightly Ray and open the dashboard to the network.
setup_commands: []
head_setup_commands: ["pip install boto3"]
worker_setup_commands: []
head_start_ray_commands:
  - ray stop
  - >-
    ray start --head --port=6379 --object-manager-port=8076 --dashboard-host=127.0.0.1
    --autoscaling-config=~/ray_bootstrap_config.yaml --disable-usage-stats
worker_start_ray_commands:
  - ray stop
  - ray start --address=$RAY_HEAD_IP:6379 --object-manager-port=8076
