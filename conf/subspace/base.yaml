# @package _global_
# For `method=cascade`, `rs_pls` and `rs_cca`, as `recipe=adaptive` has them. docs/subspaces.md explains the method.
subspace:  # the filters, descriptors and random subspaces of the subspace methods
  filters: [csdn, sqi, gist]  # the photometric filters, each of which is applied to the crop; one name or a list
  descriptors: [psift, hpog]  # the patch descriptors, each of which is applied to each filter's result; one name or a list
  patch_size: 32  # the side of a patch, in pixels
  stride: 8  # the distance between patches, in pixels
  scales: 5  # the maximum number of pyramid levels; each is smaller by the square root of 2
  signed: false  # true tells dark-to-bright gradients from bright-to-dark ones, which often flip between the spectra
  count: 20  # the number of subspaces for each filter and descriptor
  patches: 12  # the number of patches in each subspace
  pedestal: 32  # the gray level that black is lifted to, so that the filters do not amplify its noise
  mirror: true  # whether to also train on each subject's mirror image, as another subject
  cohort: true  # whether to shorten the templates of faces that draw false accepts (cohort normalization)

cascade:  # the stages of `method=cascade` in each subspace
  components: 400  # the number of components of the first PCA; null keeps all
  whitening: true  # whether to whiten the variation within subjects
  shrinkage: 1.0  # the multiple of the mean variance that is added before whitening; 0 makes that variation isotropic
  hfa: true  # whether to apply hidden factor analysis
  identity_factors: 100  # the maximum number of identity factors, and of LDA's outputs
  spectrum_factors: 3  # the number of spectrum factors
  lda: true  # whether to apply linear discriminant analysis

baseline:  # the learner of `method=rs_pls` and `rs_cca` in each subspace
  components: 70  # the number of components of each side's PCA; null keeps all
  outputs: 30  # the number of PLS or CCA outputs
