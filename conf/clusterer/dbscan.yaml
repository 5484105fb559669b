# DBSCAN over cosine distance, which `clustering` configures.
name: dbscan
