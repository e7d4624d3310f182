# PSRD's AMBER row (arXiv 2604.17982), for LLaVA-1.5-7B:
#   unmirage fetch coco amber --to DATA
#   unmirage reproduce configs/papers/psrd-amber.yaml --data DATA --out RUN
# The paper's reward model is not published, so one is trained. Its backbone, its number of images
# and the token cap are not stated, and are our choices. τ is calibrated, as 30 suits only its own.
source: PSRD, by a third party's digest of the paper
settings:
  model: llava-hf/llava-1.5-7b-hf
training:
  reward-train:
    data: coco
    prompt: Describe this image in detail.
    rewards: [clip]
    images: {train: 10000}
    elicit: {every_setting: true, max_new_tokens: 256}
    reward: {backbone: ViT-L-14-quickgelu/openai}
parts:
  amber:
    settings: {benchmark: amber, data: amber/images, truth: amber, max_new_tokens: 512}
    scores: [chair, cover, hal, cog]
    published:
      base: [7.8, 51.0, 36.4, 4.2]
      vcd: [6.7, 46.5, 27.8, 2.0]
      m3id: [6.0, 48.9, 26.0, 1.5]
      "psrd:reward=clip": [3.9, 48.2, 20.1, 2.0]
