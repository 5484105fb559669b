"""File name suffixes of the image formats, by whether they can be decoded."""

# Thermal cameras' formats that have no decoder, with their manufacturers.
VENDOR_FORMATS = {
    **{".is2": "Fluke", ".is3": "Fluke", ".ats": "FLIR", ".ptw": "FLIR"},
    **{".ravi": "Optris", ".irb": "InfraTec", ".iri": "Irisys", ".bmt": "Testo"},
}
IMAGE_SUFFIXES = (
    *(".png", ".apng", ".bmp", ".dib", ".gif", ".webp", ".qoi", ".tga", ".tif", ".tiff", ".btf"),
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".jif", ".pjpeg", ".pjp", ".mpo"),
    *(".jp2", ".j2k", ".j2c", ".jpf", ".jpx", ".jpc"),  # JPEG 2000
    *(".pbm", ".pgm", ".ppm", ".pnm", ".pfm", ".pcx", ".sgi", ".ras"),
    *(".avif", ".avifs", ".heic", ".heics", ".heif", ".heifs", ".hif"),
    ".fff",
)
# Files that hold images and have no decoder. A directory listing must report them.
UNSUPPORTED_SUFFIXES = (
    *VENDOR_FORMATS,
    *(".raw", ".dng", ".cr2", ".cr3", ".nef", ".arw", ".orf", ".raf", ".rw2", ".pef", ".srw", ".crw"),  # camera raw
    *(".jxl", ".jxr", ".exr", ".hdr", ".pam", ".psd", ".dcm", ".fits", ".fit", ".npz", ".mat"),
    *(".jls", ".jpm", ".wdp", ".hdp", ".dds", ".xcf", ".svg", ".eps"),
)
