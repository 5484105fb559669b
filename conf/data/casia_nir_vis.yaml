# One fold of CASIA NIR-VIS 2.0.
name: casia_nir_vis
root: null  # the directory that contains `protocols/` and `s1/` to `s4/`
fold: 1  # the fold of the published protocol, or `dev` for hyperparameter selection
cropped: null  # true reads the 128 x 128 crops and false the whole frames; null selects the crops if they exist
