# Cross-entropy over the centroids, as in Nikhal et al.
name: softmax
