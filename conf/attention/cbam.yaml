# CBAM (Woo et al., 2018): channel attention, then spatial attention.
name: cbam
