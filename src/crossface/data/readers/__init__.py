"""The built-in readers, one for each `data=`. Importing one registers it."""

from crossface.data.readers import arl_vtf, carl, casia_nir_vis, demo, folders, manifest, pcso, sftl54, tufts

__all__ = ["arl_vtf", "carl", "casia_nir_vis", "demo", "folders", "manifest", "pcso", "sftl54", "tufts"]
