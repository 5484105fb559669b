# Links two clusters if each has the other's nearest centroid.
name: mutual_best
