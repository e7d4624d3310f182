# The defaults of every job on the cluster of cluster.yaml, which names this file in UNMIRAGE_CONFIG.
model: llava-hf/llava-v1.6-mistral-7b-hf
data: /mnt/shared/data/coco
out: /mnt/shared/runs/first
images: {train: 10000}
cluster: {shard_size: 256}
