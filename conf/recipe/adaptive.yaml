# @package _global_
# One configuration for any data. docs/method.md explains it, and docs/results.md has the ablation.
defaults:
  - /regions: head_and_face  # the feature maps of the embedding
  - /clusterer: dbscan  # the clustering algorithm within each spectrum
  - /matcher: mutual_best  # how visible and infrared clusters are linked into identities
  - /loss: cosface  # the training loss
  - _self_

recipe: adaptive

crop:  # the aligned face crop that a model takes
  size: 112  # the crop's height in pixels, and the side of the aligned square
  width: null  # the crop's width in pixels, at most `size`; null is square, and only the subspace methods take another
  alignment: pose  # the landmark template: `pose` turns with the head, `default` is frontal, and `arcface` is that of face recognizers
  margin: 0.12  # padding on each side of the face's landmarks or box, as a fraction of its size; ignored without either
  grey: true  # whether to convert visible images to grayscale

selection:  # which images train; a group is a clip, a chain of near-duplicates, or a subject in one spectrum
  frames_per_group: 16  # a larger group is reduced to at most this many varied frames; null trains on every image
  min_images: 2000  # a training split of at most this many images is used whole
  max_images: 12000  # above this total, the reduced groups give fewer frames, down to 6 each; null sets no limit
  lazy_crops: true  # true crops only what selection reads, so the leak checks know the other frames by their files alone

clustering:  # how each epoch's pseudo-labels are found
  eps: null  # the cosine distance at which DBSCAN starts; null selects the granularity from the data
  min_samples: 1  # DBSCAN's density, the point included; without `eps`, the minimum number of images in a cluster
  centre: true  # whether to subtract each spectrum's mean before clustering
  follow_radius: true  # with `eps`, whether later epochs adapt the radius to join the fraction of pairs that it first joined
  attach: 0.5  # an unmatched cluster joins its nearest identity if the next is at most this fraction as similar; 0 disables it
  group_frames: true  # whether near-duplicates, and parts of very large clusters, count as clips
  merge_identities: true  # whether to merge the identities whose clips, compared frame by frame, show one subject
  join_views: true  # whether to join the identities that show one subject from different directions
  collapse_guard: 1.0  # a refresh that loses this fraction of the identities keeps the previous labels; null disables it

bank:  # the memory bank of the identities' centroids, over which the loss is computed
  temperature: 0.1  # the softmax temperature, which divides the cosines
  momentum: 0.5  # the fraction of a centroid that an update keeps; the rest is the mean of its embeddings in the batch
  centre: true  # whether the loss sees embeddings less their spectrum's mean
  frontalize: true  # whether the loss sees each map by itself, with turned heads moved to the frontal grid
  enough: 0.45  # an image with this cosine to its identity's others is pulled no further; null always pulls

optimizer:  # the optimizer and its batches; further keys are arguments of the optimizer's class
  name: adamw  # the optimizer, unless `optimizer=` or `+optimizer._target_=` selects another
  lr: 1.0e-3  # the learning rate
  weight_decay: 0.05  # the weight decay
  schedule: cosine  # the learning rate schedule, unless `scheduler=` selects another; `cosine` starts with a short warm-up
  batch_size: 32  # images in a training batch
  images_per_identity: 12  # the maximum in an epoch, from both spectra alike; null takes every image once
  freeze_batch_norm: true  # whether to keep the backbone's pretrained batch norm statistics

augment:  # the built-in augmentation; 0 disables a transform
  shift: 0.0  # the maximum translation, as a fraction of the side
  scale: 0.0  # the maximum change of scale, as a fraction
  rotation: 0.0  # the maximum rotation, in degrees
  gamma: 0.5  # the maximum gamma change, as the natural log of the exponent
  grey: 0.0  # the probability of conversion to grayscale
  occlusion: 0.0  # the probability of a bar across the face

model:
  template_size: auto  # the length of a template; `auto` is 1024 for each map, and null is the whole embedding, with no projection

template:  # the steps from an embedding to a template, which are fitted after training
  mirror: true  # whether to concatenate the mirrored image's embedding
  level: true  # whether to normalize every position of the feature map to the same length
  centre: true  # whether to subtract the spectrum's training mean
  whitening: 1.2  # how strongly the projection damps what varies within an identity; 0 disables it
  cohort: true  # whether the projection shortens the templates of faces that draw false accepts (cohort normalization)
  cca: true  # whether the template and `clustering.join_views` keep only the channel combinations that correlate between the spectra
  views: true  # whether labeling, the bank and the template tell turned heads from frontal ones, and move their maps to the frontal grid
  view_penalty: auto  # subtracted from the score of two images of one view, in impostor standard deviations; `auto` is calibrated on the training identities
  occlusion: true  # whether to use only the inner windows for an image whose hair and outline seem hidden

retain:  # what training from `weights=RUN` keeps of that model; 0 and 0 is plain fine-tuning
  network: 0.75  # the fraction of RUN's weights in the new ones
  template: 0.5  # the fraction of RUN's statistics in the new template

trainer:
  max_epochs: 5  # the number of epochs
