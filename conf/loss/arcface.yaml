# ArcFace (Deng et al., 2019): cross-entropy over the centroids, with an angular margin.
name: arcface
margin: 0.3  # radians, from 0 to 1.5, added to the angle to the image's own identity
