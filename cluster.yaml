# An autoscaling GPU cluster on AWS, with spot workers. docs/cluster.md goes through it.
# Fill in the two values marked YOURS.
cluster_name: unmirage
max_workers: 8
upscaling_speed: 8
idle_timeout_minutes: 10

provider:
  type: aws
  region: us-west-2
  cache_stopped_nodes: false # a spot machine cannot be stopped and started again

auth:
  ssh_user: ubuntu

head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0} # it runs the driver, and no model
    node_config:
      InstanceType: m6i.2xlarge
      ImageId: &image ami-YOURS # the region's Deep Learning Base AMI for Ubuntu, for CUDA 13
      BlockDeviceMappings: &disk
        - {DeviceName: /dev/sda1, Ebs: {VolumeSize: 300, VolumeType: gp3}}
  gpus:
    min_workers: 0
    max_workers: 8
    resources: {CPU: 48, GPU: 4}
    node_config:
      InstanceType: g6e.12xlarge # four L40S of 48 GB
      ImageId: *image
      BlockDeviceMappings: *disk
      InstanceMarketOptions: {MarketType: spot}

# Both tokens travel as files, so that no command line or log holds them.
file_mounts:
  ~/unmirage: .
  ~/.ray/auth_token: ~/.ray/auth_token
  ~/.cache/huggingface/token: ~/.cache/huggingface/token
rsync_exclude: ["**/.git", "**/.git/**"]
rsync_filter: [.gitignore]

setup_commands:
  - sudo apt-get update -qq && sudo apt-get install -y -qq nfs-common pipx
  - sudo mkdir -p /mnt/shared
  - mountpoint -q /mnt/shared || sudo mount -t nfs4 -o nfsvers=4.1,hard fs-YOURS.efs.us-west-2.amazonaws.com:/ /mnt/shared
  - sudo chown ubuntu /mnt/shared
  - chmod 600 ~/.ray/auth_token ~/.cache/huggingface/token
  - test -d ~/venv || pipx run uv venv --python 3.11 ~/venv
  - cd ~/unmirage && pipx run uv pip install --python ~/venv --constraint constraints.txt --editable . boto3
  - >-
    grep -q UNMIRAGE_CONFIG ~/.bashrc ||
    echo 'export PATH=~/venv/bin:$PATH RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0
    UNMIRAGE_CONFIG=~/unmirage/configs/cluster.yaml' >> ~/.bashrc
head_setup_commands: []
worker_setup_commands: []

# The dashboard takes jobs, so it listens on loopback. `ray dashboard` reaches it over SSH.
head_start_ray_commands:
  - ray stop
  - >-
    cd ~/unmirage && ulimit -n 65536 &&
    ray start --head --port=6379 --dashboard-host=127.0.0.1 --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - ulimit -n 65536 && ray start --address=$RAY_HEAD_IP:6379
