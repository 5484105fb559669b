# Every run's keys; the recipe adds the rest. The config reference is generated from this directory: a file's first
# comment describes its choice, and the comment after a key, in one file only, is that key's meaning.
defaults:
  - frames
  - data: demo  # the dataset and its reader
  - attention: mpa  # the attention module on each feature map
  - mode: unsupervised  # where the training labels come from
  - labeler: default  # what finds the pseudo-labels
  - head: default  # what is fitted after training to turn the feature maps into a template
  - recipe: adaptive  # a preset of the crop, clustering, training and template keys
  # The backbone must follow the recipe.
  - backbone: efficientnet_b0  # the pretrained network; a face recognizer also replaces the recipe's crop
  - optimizer: null  # a torch optimizer in place of `optimizer.name`
  - scheduler: none  # a torch scheduler in place of `optimizer.schedule`
  - sampler: default  # which labeled images an epoch trains on
  - augmentation: default  # the random transforms of a training batch
  - callbacks: none  # further Lightning callbacks; one choice or a list
  - method: mpa  # the kind of model
  - subspace/base
  - optional subspace: ${method}_${recipe}
  - logger: wandb  # where metrics are logged
  - launch
  - _self_
  # - +experiment: null  # a dataset with its mode and recipe

seed: 0  # the seed of the weights, batches, augmentation and random subspaces
weights: null  # a run directory or model file to start from, or to evaluate; evaluation fuses a list of them
freeze_visible: false  # true trains a copy of the network for infrared alone, so visible templates do not change
freeze_network: false  # true takes no gradient step: the run labels the images once, and fits the template
resume: null  # a run directory to continue
plugins: []  # modules to import, for the components that they register
losses: {}  # further losses to add to `loss`, by name, each with its `weight` and options

model:  # the lengths of the network's embedding and template
  embedding_size: null  # channels x 196 of a 1x1 projection before the attention, and so the real length only for a 14 x 14 map; null keeps the backbone's channels

evaluation:  # how the final model is scored
  split: test  # the split to score; use `val` while you choose settings
  unit: image  # what a probe or a gallery entry is; a clip's template is pooled from its frames
  pooling: none  # `none` scores each gallery entry; `mean` and `best` pool the scores of each subject's entries
  shares: null  # the weight of each model in a fusion, such as `[2,1]`; null is equal
  before_training: true  # whether to also score the initial network, with a template fitted to the first labels
  reject_collapse: true  # false saves a model even if training has destroyed its accuracy

trainer:  # arguments of Lightning's Trainer; any other is added with a `+`
  accelerator: auto  # `auto` is CUDA where there is a GPU, and else the CPU
  devices: 1  # the number of devices on each node, or their indices; `auto` and -1 take all
  num_nodes: 1  # the number of machines
  strategy: auto  # Lightning's strategy for several devices
  precision: auto  # the precision of training; `auto` is `bf16-mixed` where the hardware has it, and else 32
  max_steps: -1  # the maximum number of optimizer steps; -1 sets no limit
  min_epochs: null  # the number of epochs before which no callback stops training
  max_time: null  # the maximum duration of training, as `DD:HH:MM:SS`
  limit_train_batches: null  # the number or fraction of batches in each epoch
  limit_val_batches: null  # 0 disables validation
  check_val_every_n_epoch: 1  # the number of epochs between validations
  accumulate_grad_batches: 1  # the number of batches in each optimizer step
  gradient_clip_val: null  # the maximum gradient norm; null disables clipping
  log_every_n_steps: 10  # the number of steps between logged losses
  deterministic: false  # whether PyTorch must use deterministic algorithms, which a GPU needs to repeat its scores
  benchmark: null  # whether cuDNN times its algorithms to select the fastest
  detect_anomaly: false  # whether autograd raises an error at the operation that gives NaN
  fast_dev_run: false  # true, or a number of batches, runs only those as a smoke test
  profiler: null  # a Lightning profiler, such as `simple`
  enable_progress_bar: true  # whether to show progress bars
  # +cuda_graphs: false  # whether training steps on a GPU replay CUDA graphs
