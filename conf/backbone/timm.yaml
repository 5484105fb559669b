# Any model of the timm library.
family: timm
name: ???  # a timm model name, such as `convnext_atto`
stage: ???  # the index of its feature map, from 0
weights: pretrained  # `pretrained` (downloaded once), a file with the full model's weights, `hf://OWNER/REPOSITORY/FILE`, or null for random ones
# +lr_scale: 1.0  # the factor on `optimizer.lr` for the backbone's weights
