# The multi-part attention of Nikhal et al.: one gate for each horizontal band.
name: mpa
parts: 4  # the number of bands; if it does not divide the map's height, the upper bands get one more row
