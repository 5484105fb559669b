# Large kernel attention (Guo et al., 2022).
name: lka
