# SAVE's Table 1 (arXiv 2512.07730), for Qwen/Qwen2-VL-7B-Instruct:
#   unmirage fetch coco pope --to DATA
#   unmirage reproduce configs/papers/save-qwen2-vl.yaml --data DATA --out RUN --judge-url URL --judge-model NAME
# MMHal-Bench goes in DATA/mmhal by hand, or is left out with --only.
# The paper's SAE is not published, so one of about its shape is trained on COCO and probed.
# The layer and strengths are those of Table S2 that match Table 1. MMHal-Bench's are not stated.
source: SAVE's Table 1
settings:
  model: Qwen/Qwen2-VL-7B-Instruct
  prompt: Please describe this image in detail.
training:
  sae-train:
    data: coco
    record: {layers: [8], stream: true, tokens: 100000000}
    sae: {expansion: 36, k: 256, batch_size: 4096}
parts:
  chair:
    settings: {benchmark: chair, data: coco, truth: coco, split: val2014, image_list: chair/save.jsonl, max_new_tokens: 512}
    scores: [chair_s, chair_i]
    published:
      base: [40.0, 7.2]
      "save:layer=8,mode=clamp,strength=3": [20.2, 5.9]
  pope-random:
    settings: {benchmark: pope, data: coco, truth: pope/coco_pope_random.json, max_new_tokens: 2}
    scores: [f1, accuracy]
    published:
      base: [90.56, 90.89]
      "save:layer=8,mode=clamp,strength=1.5": [92.72, 92.68]
  pope-popular:
    settings: {benchmark: pope, data: coco, truth: pope/coco_pope_popular.json, max_new_tokens: 2}
    scores: [f1, accuracy]
    published:
      base: [88.17, 88.63]
      "save:layer=8,mode=clamp,strength=1.5": [89.09, 88.93]
  pope-adversarial:
    settings: {benchmark: pope, data: coco, truth: pope/coco_pope_adversarial.json, max_new_tokens: 2}
    scores: [f1, accuracy]
    published:
      base: [86.43, 86.70]
      "save:layer=8,mode=clamp,strength=1.5": [85.90, 85.17]
  mmhal:
    settings: {benchmark: mmhal, data: mmhal/images, truth: mmhal/response_template.json, max_new_tokens: 256}
    scores: [score, hallucination_rate]
    published:
      base: [3.31, 32]
      "save:layer=8,mode=clamp,strength=3": [3.70, 23]
