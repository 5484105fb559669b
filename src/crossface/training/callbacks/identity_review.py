"""The callback that reviews the final pseudo-labels."""

from typing import cast

from lightning.pytorch import Callback, LightningModule, Trainer
from torch import Tensor

from crossface.labeling.review import IdentityReview, reduce_embeddings
from crossface.training.callbacks.pseudo_labels import PseudoLabelCallback
from crossface.training.module import CrossSpectralModule


class IdentityReviewCallback(Callback):
    """Looks for split and merged identities among the final labels of `label_callback`.

    It judges them by the embeddings from the start of the fit, because training makes any labels look coherent.

    Attributes:
        review: Set on rank 0 when the fit ends.
    """

    def __init__(self, label_callback: PseudoLabelCallback) -> None:
        self.label_callback = label_callback
        self.review: IdentityReview | None = None
        self._features: Tensor | None = None
        self._has_started = False

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        module, self._has_started = cast(CrossSpectralModule, pl_module), True
        images = module.embed_training_images("Reviewing")  # the first refresh has computed them
        if trainer.is_global_zero:
            # Each view counts as a spectrum: its images are centered together, and need not resemble those of another.
            self._categories = images.categories
            self._features = reduce_embeddings(images.points, self._categories)

    def on_fit_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        module = cast(CrossSpectralModule, pl_module.to(trainer.strategy.root_device))  # Lightning moved it to the CPU
        labels = self.label_callback.get_labels(trainer)
        if not self._has_started:  # a resumed run may have no epoch left
            self.on_train_start(trainer, module)
        if self._features is not None:
            groups = self.label_callback.labeler.groups
            self.review = IdentityReview.from_labels(self._features, labels, self._categories, groups)
