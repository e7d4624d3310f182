# SAVE's Table 1 (arXiv 2512.07730), for llava-hf/llama3-llava-next-8b-hf:
#   unmirage fetch coco pope --to DATA
#   unmirage reproduce configs/papers/save-llava-next.yaml --data DATA --out RUN --judge-url URL --judge-model NAME
# MMHal-Bench goes in DATA/mmhal by hand, or is left out with --only.
# The paper does not name its feature, so an SAE of the same shape is trained on COCO and probed.
source: SAVE's Table 1
settings:
  model: llava-hf/llama3-llava-next-8b-hf
  prompt: Please describe this image in detail.
training:
  sae-train:
    data: coco
    record: {layers: [24], stream: true, tokens: 100000000}
    sae: {expansion: 32, k: 256, batch_size: 4096}
parts:
  chair:
    settings: {benchmark: chair, data: coco, truth: coco, split: val2014, image_list: chair/save.jsonl, max_new_tokens: 512}
    scores: [chair_s, chair_i]
    published:
      base: [34.2, 9.0]
      vcd: [35.4, 9.7]
      deco: [35.6, 11.0]
      devils: [21.4, 7.0]
      vti: [32.8, 5.4]
      vista: [33.4, 8.3]
      "save:layer=24,mode=clamp,strength=15": [28.0, 7.0]
  pope-random:
    settings: {benchmark: pope, data: coco, truth: pope/coco_pope_random.json, max_new_tokens: 2}
    scores: [f1, accuracy]
    published:
      base: [92.74, 92.65]
      vcd: [90.53, 90.44]
      deco: [92.75, 92.61]
      devils: [90.67, 90.82]
      vti: [91.78, 91.75]
      "vista:alpha=0.01": [92.37, 92.26]
      "save:layer=24,mode=clamp,strength=10": [92.85, 92.78]
  pope-popular:
    settings: {benchmark: pope, data: coco, truth: pope/coco_pope_popular.json, max_new_tokens: 2}
    scores: [f1, accuracy]
    published:
      base: [89.88, 89.73]
      vcd: [88.16, 88.00]
      deco: [89.72, 89.50]
      devils: [88.66, 88.93]
      vti: [89.22, 89.20]
      "vista:alpha=0.01": [89.68, 89.53]
      "save:layer=24,mode=clamp,strength=10": [89.94, 89.83]
  pope-adversarial:
    settings: {benchmark: pope, data: coco, truth: pope/coco_pope_adversarial.json, max_new_tokens: 2}
    scores: [f1, accuracy]
    published:
      base: [85.60, 84.67]
      vcd: [84.98, 84.20]
      deco: [85.38, 84.30]
      devils: [85.17, 84.93]
      vti: [83.99, 82.99]
      "vista:alpha=0.01": [85.51, 84.60]
      "save:layer=24,mode=clamp,strength=10": [85.68, 84.80]
  mmhal:
    settings: {benchmark: mmhal, data: mmhal/images, truth: mmhal/response_template.json, max_new_tokens: 256}
    scores: [score, hallucination_rate]
    published:
      base: [2.83, 45]
      vcd: [2.90, 45]
      deco: [2.75, 46]
      devils: [2.22, 55]
      vti: [2.54, 57]
      vista: [3.02, 42]
      "save:layer=24,mode=clamp,strength=10": [3.21, 29]
