# Batch-hard triplet loss (Hermans et al., 2017), with the positive and the negative from another spectrum.
name: triplet
margin: 0.3  # the cosine, from 0 to 2, by which the least similar positive must exceed the most similar negative
softmax_weight: 1.0  # the weight, from 0 to 100, of an added softmax loss over the centroids
