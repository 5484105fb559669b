# @package report
# The run's `report.html`.
enabled: true  # false writes no report; `crossface report DIR` makes it later
faces: true  # false leaves out the faces, with their subjects and paths
protocol: null  # sets the shared threshold, groups, images and a sweep's comparisons; null is `all`, or else the first
by: null  # columns of the manifest to give error rates by, such as `[sex,age]`; null takes those with 2 to 20 groups
