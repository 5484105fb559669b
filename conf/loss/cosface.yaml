# CosFace (Wang et al., 2018): cross-entropy over the centroids, with a cosine margin.
name: cosface
margin: 0.3  # from 0 to 2, subtracted from the cosine to the image's own identity
