# SAVE's Table 1 (arXiv 2512.07730), for llava-hf/llava-v1.6-mistral-7b-hf:
#   unmirage fetch coco pope --to DATA
#   unmirage reproduce configs/papers/save-llava16.yaml --data DATA --out RUN --judge-url URL --judge-model NAME
# MMHal-Bench goes in DATA/mmhal by hand, or is left out with --only.
# The SAEs and features are the authors'. The prompt alone is steered, as the paper says; their code
# steers every token, which is generated=true.
source: SAVE's Table 1
settings:
  model: llava-hf/llava-v1.6-mistral-7b-hf
  prompt: Please describe this image in detail.
parts:
  chair:
    settings: {benchmark: chair, data: coco, truth: coco, split: val2014, image_list: chair/save.jsonl, max_new_tokens: 512}
    scores: [chair_s, chair_i]
    published:
      base: [31.2, 7.9]
      vcd: [38.6, 10.1]
      deco: [38.4, 11.7]
      devils: [36.0, 9.8]
      vti: [29.4, 5.8]
      vista: [26.8, 11.3]
      "save:sae=hf-hub:flybamboo/vlm-saes/sae_final_layer24_8x_norm*.pkl,feature=2229,strength=15": [21.4, 5.4]
  pope-random:
    settings: {benchmark: pope, data: coco, truth: pope/coco_pope_random.json, max_new_tokens: 2}
    scores: [f1, accuracy]
    published:
      base: [92.16, 92.19]
      vcd: [90.01, 89.93]
      deco: [92.32, 91.05]
      devils: [90.19, 90.48]
      vti: [91.78, 91.75]
      "vista:alpha=0.01": [91.93, 91.99]
      "save:sae=hf-hub:flybamboo/vlm-saes/sae_final_layer24_8x_norm*.pkl,feature=2229,strength=10": [92.71, 92.61]
  pope-popular:
    settings: {benchmark: pope, data: coco, truth: pope/coco_pope_popular.json, max_new_tokens: 2}
    scores: [f1, accuracy]
    published:
      base: [89.66, 89.73]
      vcd: [87.27, 87.23]
      deco: [88.79, 88.16]
      devils: [89.49, 90.03]
      vti: [88.91, 89.48]
      "vista:alpha=0.01": [89.71, 89.80]
      "save:sae=hf-hub:flybamboo/vlm-saes/sae_final_layer24_8x_norm*.pkl,feature=2229,strength=10": [89.74, 89.77]
  pope-adversarial:
    settings: {benchmark: pope, data: coco, truth: pope/coco_pope_adversarial.json, max_new_tokens: 2}
    scores: [f1, accuracy]
    published:
      base: [86.32, 85.90]
      vcd: [83.72, 82.96]
      deco: [83.55, 81.53]
      devils: [86.60, 86.86]
      vti: [84.46, 84.97]
      "vista:alpha=0.01": [86.28, 85.86]
      "save:sae=hf-hub:flybamboo/vlm-saes/sae_final_layer24_8x_norm*.pkl,feature=2229,strength=10": [86.52, 86.37]
  mmhal:
    settings: {benchmark: mmhal, data: mmhal/images, truth: mmhal/response_template.json, max_new_tokens: 256}
    scores: [score, hallucination_rate]
    published:
      base: [2.88, 41]
      vcd: [2.65, 48]
      deco: [2.64, 47]
      devils: [2.25, 54]
      vti: [2.54, 47]
      vista: [2.93, 41]
      "save:sae=hf-hub:flybamboo/vlm-saes/sae_final_layer20_8x_norm*.pkl,feature=12525,strength=5": [3.12, 36]
