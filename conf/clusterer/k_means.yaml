# k-means with a known number of subjects. Takes `clustering.eps=null`.
name: k_means
count: ???  # the number of clusters in each spectrum: your best estimate of the number of subjects
