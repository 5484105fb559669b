data:
  detect: null
  detector: null
  palette: auto
  black_hot: false
  name: demo
  train_people: 6
  val_people: 30
  test_people: 3
  frames: 3
  image_size: 64
  seed: 0
backbone:
  family: timm
  name: efficientnet_b0.ra_in1k
  stage: 1
  weights: null
attention:
  name: mpa
  parts: 4
mode: unsupervised
clusterer:
  name: dbscan
matcher:
  name: mutual_best
loss:
  name: cosface
  margin: 0.3
recipe: adaptive
crop:
  size: 32
  width: null
  margin: 0.12
  grey: true
clustering:
  eps: null
  min_samples: 1
  centre: true
  follow_radius: true
  attach: 0.5
  collapse_guard: 1.0
bank:
  temperature: 0.1
  momentum: 0.5
  centre: true
  enough: 0.45
optimizer:
  name: adamw
  lr: 0.0005
  weight_decay: 0.05
  schedule: cosine
  batch_size: 32
  images_per_identity: 12
  freeze_batch_norm: false
augment:
  shift: 0.0
  scale: 0.0
  rotation: 0.0
  gamma: 0.5
  grey: 0.0
  occlusion: 0.0
model:
  template_size: 16
  embedding_size: null
template:
  mirror: true
  level: true
  centre: true
  whitening: 3.0
  cohort: true
retain:
  network: 0.75
  template: 0.5
trainer:
  max_epochs: 1
  accelerator: auto
  devices: 1
  num_nodes: 1
  strategy: auto
  precision: 32
  max_steps: -1
  min_epochs: null
  max_time: null
  limit_train_batches: null
  limit_val_batches: null
  check_val_every_n_epoch: 1
  accumulate_grad_batches: 1
  gradient_clip_val: null
  log_every_n_steps: 10
  deterministic: false
  benchmark: null
  detect_anomaly: false
  fast_dev_run: false
  profiler: null
  enable_progress_bar: true
method: mpa
logger:
  kind: none
report:
  enabled: false
  faces: true
  protocol: null
  by: null
strict: true
seed: 0
weights: null
resume: null
plugins: []
evaluation:
  split: test
  pooling: none
  shares: null
  before_training: true
provenance:
  command: train
  overrides:
  - data.train_people=6
  - data.val_people=30
  - data.test_people=3
  - data.frames=3
  - data.image_size=64
  - crop.size=32
  - logger=none
  - backbone.stage=1
  - backbone.weights=null
  - optimizer.freeze_batch_norm=false
  - model.template_size=16
  - trainer.max_epochs=1
  - trainer.precision=32
  - report.enabled=false
  - hydra.run.dir=format_4_network
  run_id: 353c754fb194
  git_commit: 041df0f1cb047a942b22e5df061904abd5a7a3a6
  versions:
    python: 3.12.1
    crossface: 0.7.0
    torch: 2.14.1
    lightning: 2.6.6
    timm: 1.0.32
    faiss-gpu: 1.15.1
    scikit-learn: 1.9.1
    numpy: 2.4.6
    pillow: 13.1.0
    opencv-python-headless: 5.1.0.95
  sample_table_sha256: b8208d96c5677bc3224a56a75626462b7b77623993fe009e32852f0b13a3bf72
