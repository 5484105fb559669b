data:
  detect: null
  detector: null
  palette: auto
  black_hot: null
  check_faces: true
  name: demo
  train_people: 6
  val_people: 16
  test_people: 3
  frames: 6
  image_size: 64
  seed: 0
  max_yaw: 45
  hair_change: 0.5
backbone:
  family: timm
  name: test_efficientnet
  stage: 3
  weights: null
attention:
  name: mpa
  parts: 2
regions:
  fine_map: true
  windows:
    face:
      span: 0.54
      center: 0.59
      backbone: null
method: mpa
mode: supervised
recipe: adaptive
model:
  embedding_size: null
  template_size: 31
crop:
  size: 32
  width: null
  margin: 0.12
  grey: true
  alignment: pose
selection:
  frames_per_group: 16
  min_images: 5000
  max_images: 12000
  lazy_crops: false
clustering:
  eps: null
  min_samples: 1
  centre: true
  follow_radius: true
  attach: 0.5
  collapse_guard: 1.0
  join_views: true
clusterer:
  name: dbscan
matcher:
  name: mutual_best
loss:
  name: cosface
  margin: 0.3
bank:
  temperature: 0.1
  momentum: 0.5
  centre: true
  enough: 0.45
  frontalize: true
optimizer:
  name: adamw
  lr: 0.001
  weight_decay: 0.05
  schedule: cosine
  batch_size: 32
  images_per_identity: 12
  freeze_batch_norm: false
scheduler: {}
sampler:
  name: default
augment:
  shift: 0.0
  scale: 0.0
  rotation: 0.0
  gamma: 0.5
  grey: 0.0
  occlusion: 0.0
augmentation:
  name: default
template:
  mirror: true
  level: true
  centre: true
  whitening: 1.2
  cohort: true
  cca: true
  views: true
  view_penalty: 2.5
  occlusion: true
retain:
  network: 0.75
  template: 0.5
evaluation:
  split: test
  unit: image
  pooling: none
  shares: null
  before_training: true
  reject_collapse: false
trainer:
  max_epochs: 1
  accelerator: auto
  devices: 1
  num_nodes: 1
  strategy: auto
  precision: 32
  limit_val_batches: null
  enable_progress_bar: true
  cuda_graphs: false
  max_steps: -1
  min_epochs: null
  max_time: null
  limit_train_batches: null
  check_val_every_n_epoch: 1
  accumulate_grad_batches: 1
  gradient_clip_val: null
  log_every_n_steps: 10
  deterministic: false
  benchmark: null
  detect_anomaly: false
  fast_dev_run: false
  profiler: null
callbacks: {}
logger:
  kind: none
  project: null
  entity: null
  name: null
  group: null
  upload_report: false
report:
  enabled: false
  faces: true
  protocol: null
  by: null
objective_metric: val/eer
plugins: []
seed: 0
weights: null
freeze_visible: false
resume: null
strict: true
provenance:
  command: train
  overrides:
  - data.train_people=6
  - data.val_people=16
  - data.test_people=3
  - data.image_size=64
  - crop.size=32
  - logger=none
  - backbone=timm
  - backbone.name=test_efficientnet
  - backbone.stage=3
  - attention.parts=2
  - backbone.weights=null
  - optimizer.freeze_batch_norm=false
  - model.template_size=31
  - mode=supervised
  - trainer.max_epochs=1
  - trainer.precision=32
  - report.enabled=false
  - evaluation.reject_collapse=false
  - hydra.run.dir=format_6
  run_id: 0049b3325607
  git_commit: e8feb0a0498275e437964fedc525878b731a9bc9-dirty
  versions:
    python: 3.14.8
    crossface: 0.8.0
    torch: 2.16.0
    lightning: 2.6.6
    timm: 1.1.0
    faiss-gpu: 1.15.1
    scikit-learn: 1.10.0
    numpy: 2.6.0
    pillow: 13.1.0
    opencv-python-headless: 5.1.0.95
  sample_table_sha256: 441202e5af2643c6ad88b9a9888771d61f9565ae98ece303588966525b04decd
