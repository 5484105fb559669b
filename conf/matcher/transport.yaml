# Links the clusters that exchange most of their mass in a Sinkhorn transport plan.
name: transport
softness: 0.02  # the plan's entropic regularization, as a cosine; lower is nearer to `hungarian`
