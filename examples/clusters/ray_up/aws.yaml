# For `ray up` on AWS: a head that trains nothing, and starts up to four spot GPU workers as they are needed.
#
# You need AWS credentials, a bucket, an Ubuntu 24.04 image with an NVIDIA driver, and two instance profiles, whose
# rights are listed below. Replace each CHANGE-ME, here and in cluster.yaml. Then, from the root of the clone:
#
#   pip install -c constraints.txt . 'ray[default]' boto3
#   ray up examples/clusters/ray_up/aws.yaml
#   ray exec examples/clusters/ray_up/aws.yaml --tmux 'catsweep launch ~/catsweep/examples/clusters/ray_up/cluster.yaml'
#   catsweep status s3://BUCKET/catsweep
#   ray down examples/clusters/ray_up/aws.yaml
#
# Idle workers shut down after 5 minutes, but the head is billed until `ray down`. Launching again resumes the sweep.
# Use the version of Ray in constraints.txt: the `ray up` of 2.55 doesn't know `auth_mode`.
cluster_name: catsweep
auth_mode: token  # `ray up` copies this machine's token to the nodes, and makes one if there is none
max_workers: 4
idle_timeout_minutes: 5

provider:
  type: aws
  region: us-west-2
  cache_stopped_nodes: false  # terminate nodes, so that their disks aren't billed
auth:
  ssh_user: ubuntu

head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0}
    node_config:
      InstanceType: m6i.xlarge
      # Ubuntu 24.04 with an NVIDIA driver, such as your region's Deep Learning Base AMI. Ray's default is too old.
      ImageId: &image ami-CHANGE-ME
      # Its role needs EC2, the bucket, and iam:PassRole on the workers' role.
      IamInstanceProfile: {Name: CHANGE-ME-head}
      BlockDeviceMappings: &disk
        - DeviceName: /dev/sda1
          Ebs: {VolumeSize: 150, VolumeType: gp3}
  gpu:
    min_workers: 0
    max_workers: 4
    resources: {CPU: 4, GPU: 1}
    node_config:
      InstanceType: g5.xlarge
      InstanceMarketOptions: {MarketType: spot}
      ImageId: *image
      # Ray gives workers no role by itself. This one must list, read, write and delete in the bucket.
      IamInstanceProfile: {Name: CHANGE-ME-worker}
      BlockDeviceMappings: *disk

# The clone goes to the head and from there to each worker, so all run the same code.
file_mounts:
  ~/catsweep: .
rsync_exclude: ["**/.git", "**/.git/**"]
rsync_filter: [.gitignore]

setup_commands:
  # torch.compile needs a compiler and Python's headers. A machine that has just booted may hold apt's locks.
  - >-
    for try in {1..30}; do
    sudo apt-get update -q && sudo apt-get install -qy g++ python3-dev python3-venv tmux && break; sleep 10;
    done
  - python3 -m venv ~/venv
  - grep -q venv/bin/activate ~/.bashrc || echo 'source ~/venv/bin/activate' >> ~/.bashrc
  - ~/venv/bin/pip install -q -c ~/catsweep/constraints.txt -e ~/catsweep 'ray[default]' boto3
head_setup_commands: []

head_start_ray_commands:
  - ray stop
  - >-
    ulimit -n 65536;
    ray start --head --port=6379 --num-cpus=0 --autoscaling-config=~/ray_bootstrap_config.yaml --disable-usage-stats
worker_start_ray_commands:
  - ray stop
  - ulimit -n 65536; ray start --address=$RAY_HEAD_IP:6379
