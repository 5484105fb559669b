data:
  name: demo
  train_people: 4
  val_people: 0
  test_people: 3
  frames: 3
  image_size: 64
  seed: 0
backbone:
  family: timm
  name: test_efficientnet
  stage: 1
  weights: null
attention:
  name: mpa
  parts: 4
method: mpa
mode: supervised
recipe: paper
crop:
  size: 32
  margin: 0.12
clustering:
  eps: 0.6
  min_samples: 4
  centre: true
  follow_radius: true
  collapse_guard: 0.2
bank:
  temperature: 0.1
  momentum: 0.5
optimizer:
  lr: 0.0001
  batch_size: 16
  freeze_batch_norm: false
augment:
  shift: 0.0
  scale: 0.0
  rotation: 0.0
  gamma: 0.6
  grey: 0.5
trainer:
  max_epochs: 1
  accelerator: auto
  devices: 1
  num_nodes: 1
  strategy: auto
  precision: auto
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
logger:
  kind: none
seed: 0
weights: null
resume: null
plugins: []
model:
  embedding_size: null
evaluation:
  split: test
  pooling: none
  before_training: true
provenance:
  command: train
  overrides:
  - data.train_people=4
  - data.val_people=0
  - data.test_people=3
  - data.frames=3
  - data.image_size=64
  - backbone=timm
  - backbone.name=test_efficientnet
  - backbone.stage=1
  - backbone.weights=null
  - crop.size=32
  - mode=supervised
  - logger=none
  - trainer.max_epochs=1
  - optimizer.freeze_batch_norm=false
  - hydra.run.dir=format_1
  run_id: 6b484bc5418f
  git_commit: null
  versions:
    python: 3.11.7
    crossface: 0.1.0
    torch: 2.14.1
    lightning: 2.6.6
    timm: 1.0.32
    faiss-gpu: 1.15.1
    scikit-learn: 1.9.1
    numpy: 2.4.6
    pillow: 13.1.0
  sample_table_sha256: b57bac4dd770ead21eac422a647cec6737da7162018e82888ca08608d69ccb8f
