# Every method beside the base model, as in docs/results.md:
#   unmirage run --config configs/table.yaml --data COCO --out RUN --images.test 48
search:
  methods: [guard, save, save+guard]
  trials: 4
  space: {guard: {sure: [-0.5]}}
vti: {images: 12, masks: 3} # the published 70 and 50 take 3,570 passes of the vision tower
methods:
  - guard
  - save+guard
  - save
  - psrd:reward=clip
  - vcd:alpha=0.3
  - vcd:alpha=1
  - icd:alpha=0.3
  - icd:alpha=1
  - m3id:decay=0.005
  - m3id:decay=0.02
  - deco:alpha=0.2
  - deco:alpha=0.6
  - vti:alpha=0.1,vision_alpha=0.1
  - vti:alpha=0.4,vision_alpha=0.1
  - vista:alpha=0.005,norm=true
  - vista:alpha=0.02,norm=true
  - devils:alpha=0.2
  - devils:alpha=0.5
