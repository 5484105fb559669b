# Links a visible cluster to the infrared centroid that is nearest to a strict majority of its images, as in Nikhal et al.
name: vote
